"""Static machines as a kind of site."""
