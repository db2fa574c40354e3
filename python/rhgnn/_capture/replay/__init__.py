"""Records a steady call of a model once, and replays it.

The program's Python runs in every call. Its torch calls are compared with a tape, and answered with
placeholders, while a recorded program does the work. docs/internals/replay.md has the whole design.
"""
