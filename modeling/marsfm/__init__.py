"""The MarS-FM velocity network."""
