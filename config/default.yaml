# clscope's default settings. Copy any of them to clscope/config.yaml in your XDG config directory.

# Drivers besides the system's. A path is an .icd file, a library, a directory of .icd files or an
# install prefix, and is relative to this file. For example:
#   drivers:
#     - path: ~/drivers/pocl-7
#       label: next
#     - path: /etc/OpenCL/vendors/rusticl.icd
#       env: { RUSTICL_ENABLE: llvmpipe }
drivers: []

# Whether to use the drivers that a loader would find.
system_drivers: true

# GPUs that this machine lacks, which get a column on Builds. For example:
#   targets: [amd:gfx1100, intel:dg2]
targets: []

# The targets' compilers, if the library search path and PATH do not have them: AMD's libamd_comgr.so
# and Intel's ocloc. Each is the file, its directory or an install prefix, relative to this file.
comgr: null
ocloc: null

# The timeout for loading a driver and reading its properties.
load_timeout: 15s

# The timeout for each build or launch.
timeout: 60s

# The limit for the resident memory of a worker and its children.
memory_limit: 4GiB

# Whether builds may use the drivers' caches, which hide warnings and compile time.
build_cache: false

# An idle worker exits after this long, so that its GPU can sleep. The next build is then slower.
idle_timeout: 5m

# Whether runs are saved, in clscope/history in the XDG data directory.
history: true

# Whether a spec that passes on a device is then checked for data races, if Oclgrind is installed.
race_check: true

# How often the sensors are read, from 250ms to 1m.
refresh: 1s

# dark or light, for the terminal's background.
theme: dark

# Overrides of the theme's colours, for accent, heading, good, warning, bad and memory. For example:
#   palette: { accent: light-blue, warning: 208, bad: "#d70000" }
palette: {}

# auto, none, 16 or 256. With auto, NO_COLOR, COLORTERM and TERM decide.
colours: auto

# Whether to draw with ASCII alone.
ascii: false

# Whether the TUI handles clicks and the wheel. Most terminals still select text while Shift is
# held.
mouse: true

# The TUI's keys. A key is one character, or one of enter, esc, tab, backtab, space, backspace,
# delete, up, down, left, right, home, end, pageup, pagedown and f1 to f12, after an optional ctrl-
# or alt-.
keys:
  quit: [q, ctrl-c]
  help: ["?", f1]
  palette: [":", ctrl-p]
  suspend: [ctrl-z]
  devices: ["1"]
  builds: ["2"]
  profile: ["3"]
  bench: ["4"]
  compare: ["5"]
  doctor: ["6"]
  trace: ["7"]
  bisect: [Z]
  sensors: [M]
  next_screen: [tab]
  previous_screen: [backtab]
  up: [up, k]
  down: [down, j]
  left: [left, h]
  right: [right, l]
  page_up: [pageup, ctrl-u]
  page_down: [pagedown, ctrl-d]
  top: [home, g]
  bottom: [end, G]
  open: [enter]
  back: [esc]
  mark: [space]
  zoom: [z]
  matrix: ["+"]
  search: [/]
  next: [n]
  previous: [N]
  differences: [d]
  kill: [x]
  kill_all: [X]
  run: [r]
  add: [a]
  edit: [e]
  log: [L]
  binary: [b]
  stacks: [F]
  inspect: [A]
  options: [o]
  versus: [v]
  reduce: [m]
  report: [w]
  init: [i]
  tune: [T]
  objective: [J]
  replay: [ctrl-r]
  check: [C]
  pin: [P]
  scaling: [u]
  conv: [c]
  transport: [t]
  peak: [p]
  filter: [f]
  variants: [V]
  export: [s]
  copy: [y]
  history: [H]
  snapshot: [S]
  rename: [R]
  remove: [D, delete]
  program: ["!"]
  send: [B]
  capture: [K]
