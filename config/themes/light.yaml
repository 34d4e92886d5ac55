# Cyan and yellow have low contrast in most light schemes, so these are fixed 256-colour values.
accent: 24
heading: 19
good: 22
warning: 94
bad: 124
memory: 90
