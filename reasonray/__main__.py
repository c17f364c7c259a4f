"""`python -m reasonray` is the `reasonray` command."""

from reasonray.cli import main

main()
