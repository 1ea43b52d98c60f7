"""The compiled part of search. It is plain C, which ctypes calls without holding the GIL."""
