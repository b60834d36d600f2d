"""`python -m kinemol`."""

from kinemol.cli.main import main

main()
