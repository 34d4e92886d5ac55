# The drivers that the doctor recognises by their library.
#   library   its file name up to ".so"
#   file      the usual name of its .icd file
#   vendors   the PCI vendors of the GPUs that it drives; none for a CPU driver
#   directories   its install directories outside the dynamic linker's path
#   packages  for apt, dnf and pacman. The first driver of a vendor is the recommended one.
- name: NVIDIA's driver
  library: libnvidia-opencl
  file: nvidia.icd
  vendors: [0x10de]
  directories: [/usr/local/nvidia/lib64]
  packages: [nvidia-opencl-icd, xorg-x11-drv-nvidia-cuda, opencl-nvidia]
- name: Intel's GPU driver
  library: libigdrcl
  file: intel.icd
  vendors: [0x8086]
  directories:
    - /usr/lib/x86_64-linux-gnu/intel-opencl
    - /usr/lib64/intel-opencl
    - /usr/lib/intel-opencl
    - /usr/local/lib/intel-opencl
  packages: [intel-opencl-icd, intel-compute-runtime, intel-compute-runtime]
- name: Intel's GPU driver for Gen8 to Gen11
  library: libigdrcl_legacy1
  file: intel_legacy1.icd
  vendors: [0x8086]
  directories: [/usr/lib/x86_64-linux-gnu/intel-opencl]
- name: AMD's driver
  library: libamdocl64
  file: amdocl64.icd
  vendors: [0x1002]
  directories: [/opt/rocm/lib, /opt/rocm/opencl/lib, /opt/amdgpu-pro/lib/x86_64-linux-gnu]
  packages: [rocm-opencl-icd, rocm-opencl, rocm-opencl-runtime]
- name: Mesa's rusticl
  library: libRusticlOpenCL
  file: rusticl.icd
  vendors: [0x1002, 0x8086]
  packages: [mesa-opencl-icd, mesa-libOpenCL, opencl-mesa]
- name: Mesa's Clover
  library: libMesaOpenCL
  file: mesa.icd
  vendors: [0x1002]
  packages: [mesa-opencl-icd, mesa-libOpenCL, opencl-mesa]
- name: PoCL
  library: libpocl
  file: pocl.icd
  directories: [/usr/local/lib, /usr/local/lib64]
  packages: [pocl-opencl-icd, pocl, pocl]
- name: Intel's CPU driver
  library: libintelocl
  file: intel64.icd
  directories:
    - /opt/intel/oneapi/compiler/latest/lib
    - /opt/intel/oneapi/compiler/latest/linux/lib/x64
