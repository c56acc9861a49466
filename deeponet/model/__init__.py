"""The network, how its fixed parts are fitted, and its files."""
