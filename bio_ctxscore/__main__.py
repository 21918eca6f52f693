"""python -m bio_ctxscore"""

from bio_ctxscore.cli import program

program()
