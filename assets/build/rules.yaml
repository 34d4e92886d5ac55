# Build failures caused by a missing device feature. The explanation is the first matching rule
# whose requirement the device does not meet. A pattern may therefore be broad: it has no effect
# on a device that has the feature.
#
# `error` is matched against each error's message, a newline and its source line. `log` is matched
# against the whole log. `requires` has one of these keys. In its value, $1 is the pattern's first
# group and $flags is the user's options.
#   extension: alternative extensions or OpenCL C features
#   language: an OpenCL C version
#   local_memory: a number of bytes
#   option: a build option
#   advice: nothing. The value is the explanation.
#
# If the device meets a requirement that is part of OpenCL C 2.0, and the build used an older
# version, the explanation is to add -cl-std=CL2.0.

- description: 64-bit atomics
  error: '(?m)\batom_(?:min|max|and|or|xor)\b.*(?:long|ambiguous)|\A.*no matching function.*\batom_(?:min|max|and|or|xor)\b'
  requires: { extension: cl_khr_int64_extended_atomics }
- description: 64-bit atomics
  error: '\batom_(?:add|sub|inc|dec|xchg|cmpxchg)\b.*(?:long|ambiguous)|no matching function.*\batom_|atomic_u?long'
  requires: { extension: cl_khr_int64_base_atomics }
- description: double precision
  error: "(?i)\\A.*(?:cl_khr_fp64|'[^']*\\bdouble\\d*\\b[^']*'|double (?:type|precision).* not supported|\\(double)"
  requires: { extension: cl_khr_fp64 cl_amd_fp64 }
- description: half precision
  error: "\\A.*(?:cl_khr_fp16|'[^']*\\bhalf\\d*\\b[^']*'|half precision|half FP|\\(half)"
  requires: { extension: cl_khr_fp16 }
- description: Intel's sub-group functions
  error: '\A.*\bintel_sub_group_'
  requires: { extension: cl_intel_subgroups }
- description: sub-group shuffles
  error: '\A.*\bsub_group_shuffle(?:_xor)?\b'
  requires: { extension: cl_khr_subgroup_shuffle }
- description: sub-group ballots
  error: '\A.*\bsub_group_(?:inverse_)?ballot'
  requires: { extension: cl_khr_subgroup_ballot }
- description: sub-groups
  error: '\A.*\b(?:sub_group_|get_(?:max_|num_)?sub_group)'
  requires: { extension: cl_khr_subgroups cl_intel_subgroups __opencl_c_subgroups }
- description: work-group functions
  error: '\A.*\bwork_group_(?:all|any|broadcast|reduce|scan)'
  requires: { extension: __opencl_c_work_group_collective_functions }
- description: writing 3D images
  error: '\A.*cl_khr_3d_image_writes'
  requires: { extension: cl_khr_3d_image_writes }
- description: pipes
  error: "\\A.*(?:'pipe'|_pipe\\b|__opencl_c_pipes)"
  requires: { extension: __opencl_c_pipes }
- description: device enqueue
  error: '\A.*(?:enqueue_kernel|queue_t|ndrange_|blocks support)'
  requires: { extension: __opencl_c_device_enqueue }
- description: the generic address space
  error: "\\A.*(?:generic address space|'(?:__)?generic'|\\bto_(?:global|local|private)\\b)"
  requires: { extension: __opencl_c_generic_address_space }
- description: more local memory
  log: '(?i)too much shared data \((0x[0-9a-f]+) bytes'
  requires: { local_memory: $1 }
- description: more local memory
  log: '(?i)(?:local memory (?:limit exceeded )?\(|SLM size |Size of SLM \()(\d+)'
  requires: { local_memory: $1 }
- description: a newer OpenCL C
  log: "(?:specified OpenCL C version |-cl-std=CL|invalid value 'CL)(\\d\\.\\d)"
  requires: { language: $1 }
- description: a newer OpenCL C
  error: '\A.*(?:\batomic_(?:u?int|float|flag|fetch_|load|store|exchange|compare_exchange)|memory_(?:order|scope)|get_global_linear_id|program scope variable must)'
  requires: { language: '2.0' }
- description: an extension enabled by a pragma
  log: "(?:unsupported|unknown) OpenCL extension '(\\w+)'"
  requires: { extension: $1 }
- description: a build option
  log: "(?i)(?:invalid (?:build )?option: |unrecognized build options: |unknown argument:? '|understand command line argument \")(-[^\\s'\"]+)"
  requires: { option: $1 }
- description: a build option
  log: "Couldn't create Clang invocation"
  requires: { option: $flags }
- description: a plain inline function
  log: 'undefined hidden symbol: (\w+)'
  requires:
    advice: >-
      If `$1` is defined with plain `inline`, make it `static inline`: as in C99, a call that is not
      inlined needs an external definition.
- description: a macro that collides with a built-in name
  log: '<built-in>:\d+:\d+: note: expanded from here\s+(?:\d+ \| )?#define ([A-Za-z]\w*)'
  requires:
    advice: >-
      The error is in the expansion of `$1`, which a -D option or the compiler defines. If the name
      collides with a built-in one, rename it.
