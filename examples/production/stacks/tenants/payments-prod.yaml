extends: payments
id: 2
tags: {stage: prod}
controlPlane: {count: 3}
pools:
  db:
    count: 3
    memory: 16Gi
    disks: [{name: data, size: 200Gi}]
  gpu:
    pci: [a4000]
    machine: q35
    bios: ovmf
    cpuType: host
    extensions: [siderolabs/nonfree-kmod-nvidia-lts, siderolabs/nvidia-container-toolkit-lts]
    kernelArgs: [pcie_aspm=off]
    taints: [nvidia.com/gpu=true:NoSchedule]
    patches:
      - machine:
          kernel:
            modules: [{name: nvidia}, {name: nvidia_uvm}, {name: nvidia_drm}, {name: nvidia_modeset}]
