"""The command line. It holds no science, and imports what a command needs inside that command."""
