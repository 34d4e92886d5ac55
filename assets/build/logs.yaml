# Formats of compiler messages. Each line of a log is parsed with the first matching pattern.
#
# Named groups:
#   severity (default: error), path, line, column, text
#   macro_path, macro_line, macro_column: the spelling location in a macro
#   note: matches on a line that is a note of the preceding message
#   symbols: undefined names, separated by commas

# Lines that are unrelated to the user's code.
ignored:
  - 'overriding noinline attribute'                # NVIDIA, on every kernel
  - '^remark: |: remark: '                          # Intel CPU
  - '^In file included from '
  - '^\s*\d* \| '                                   # Clang's source excerpt
  - 'too many errors emitted'
  - '(?i)^error: (failed to compile|backend compiler failed|building the ptx|creating the executable)'
  - 'CompilerException Recursive call detected'
  - 'Ptx assembly aborted due to errors'

formats:
  # PoCL
  - '^(?<severity>error|warning|note): (?<path>.+?):(?<line>\d+):(?<column>\d+)(?: <Spelling=(?:(?<macro_path>.+?):(?<macro_line>\d+):(?<macro_column>\d+)|.*?)>)?: (?<text>.*)'
  # Clang: Intel, rusticl, NVIDIA, ROCm, Apple, Mali, Adreno, Oclgrind
  - '^(?<path>\S.*?):(?<line>\d+):(?:(?<column>\d+):)? (?:fatal )?(?<severity>error|warning|note): (?<text>.*?)(?: \[-W[^\]]*\])?$'
  # Older AMD
  - '^"(?<path>.+)", line (?<line>\d+): (?:catastrophic )?(?<severity>error|warning)(?: #[\w-]+)?: ?(?<text>.*)'
  # Linkers: PoCL, rusticl, Intel CPU, NVIDIA, Intel GPU, ROCm, Intel GPU's loader, Oclgrind
  - 'Cannot find symbol (?<symbols>\S+) in kernel library'
  - 'Unresolved external reference to "(?<symbols>[^"]+)"'
  - 'Symbols not found: \[ (?<symbols>.+) \]'
  - 'unimplemented function\(s\) used:\s*(?<symbols>\S+)'
  - "Unresolved extern function '(?<symbols>[^']+)'"
  - "undefined reference to [`'](?<symbols>[^'(]+)"
  - 'undefined (?:hidden |protected )?symbol: (?<symbols>[\w.$]+)'
  - 'unresolved external symbol (?<symbols>\S+) at offset'
  - 'Undefined external function: (?<symbols>\S+)'
  # Without a location
  - '^ptxas (?:.*?; )?(?<severity>error|warning|fatal)\s*: (?<text>.*)'
  - '(?i)^(?:\(\d*\): |[\w.]+: )?(?:fatal )?(?<severity>error|warning): (?<text>.+)'
  - '(?i)^(?<text>(?:invalid (?:build )?option|unrecognized build options|build option .* specified|error in processing command line).*)'
  - '(?i)^(?<text>.*(?:internal compiler error|recursion detected|recursive call|double type is not supported).*)'
  # Intel GPU, Adreno
  - '^(?<note>in (?:kernel|function): .*)'
  - '^(?<text>Size of SLM \(\d+\) larger than available.*)'
  - '^(?<text>.*\bAssertion\b.* failed\b.*)'
