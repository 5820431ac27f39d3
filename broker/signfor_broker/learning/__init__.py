"""Episodes, and advice that has to earn its place. It reads the store, and no send depends on it."""
