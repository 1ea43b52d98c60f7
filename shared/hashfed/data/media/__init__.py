"""Features from raw images, text and audio."""
