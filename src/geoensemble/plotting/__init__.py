"""Every matplotlib call. Takes arrays."""
