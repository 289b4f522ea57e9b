"""Export parity: how far two forms of one network differ, and at which layer."""
