"""Kills parts of a real federation at random, and checks that nothing was lost."""
