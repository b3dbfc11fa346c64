"""The configuration file: its tables, how it is read, and its checks."""
