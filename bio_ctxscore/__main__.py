import sys

from bio_ctxscore.cli import main

sys.exit(main())
