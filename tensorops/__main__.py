"""`python -m tensorops` is the `tensorops` command."""

from tensorops.cli import main

raise SystemExit(main())
