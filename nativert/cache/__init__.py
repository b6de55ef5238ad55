"""The disk cache: what lets a second process start without a front end, the compiler or LLVM.

`folder` keeps checked files within a size. `identity` says what they are keyed on, and `codec` how
data is written in them. `weights` holds each packed weight once. `shelf` puts these together as one
model's description and Programs.

Nothing here is needed for a right result. Whatever cannot be read is a miss, and whatever cannot
be written stays in memory.
"""
