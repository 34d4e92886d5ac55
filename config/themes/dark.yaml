# The terminal's palette, which a dark colour scheme already tunes for its background.
accent: cyan
heading: light-blue
good: green
warning: yellow
bad: red
memory: magenta
