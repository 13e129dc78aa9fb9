//! The guest architectures.

/// The package names, toolchain targets and QEMU options of one guest architecture.
#[derive(Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The Debian architecture name, such as `amd64`.
    pub name: &'static str,
    /// Whether the byte order is big-endian.
    pub is_big_endian: bool,
    /// The kernel version of a guest name that has only the architecture.
    pub(crate) default_version: &'static str,
    /// The suffix of the names of Debian's kernel packages.
    pub(crate) kernel_flavour: &'static str,
    /// The target for which `/init` is compiled.
    pub(crate) rust_target: &'static str,
    /// The prefix of the cross compiler that links `/init` and builds kernels.
    pub(crate) gnu_target: &'static str,
    pub(crate) qemu_program: &'static str,
    /// The package that contains `qemu_program` in each Debian release, newest first. The first
    /// names the cache entry.
    pub(crate) qemu_packages: &'static [&'static str],
    /// The value of QEMU's `-machine` option.
    pub(crate) machine: &'static str,
    /// The values of QEMU's `-cpu` option under emulation: the baseline, and then the most capable
    /// CPU if the JIT emits other code for it.
    pub(crate) cpus: &'static [&'static str],
    /// The virtio-serial controller that carries the guest protocol.
    pub(crate) serial_device: &'static str,
    /// The value of the kernel's `console=` parameter.
    pub(crate) console: &'static str,
    /// The value of `ARCH` in a kernel build.
    pub(crate) kernel_architecture: &'static str,
    /// The bootable image, relative to a kernel's build directory.
    pub(crate) kernel_image: &'static str,
    /// The Kconfig symbols that `machine` needs, separated by spaces.
    pub(crate) kernel_options: &'static str,
}

impl Architecture {
    /// Returns the architecture that Debian calls `name`.
    pub fn find(name: &str) -> Result<&'static Self, String> {
        ARCHITECTURES.iter().find(|architecture| architecture.name == name).ok_or_else(|| {
            format!(
                "unknown architecture `{name}`; expected one of {}",
                ARCHITECTURES.each_ref().map(|architecture| architecture.name).join(", ")
            )
        })
    }

    /// Returns the name of the cache entry with QEMU.
    pub(crate) fn get_qemu_entry_name(&self) -> &'static str {
        self.qemu_packages[0]
    }

    /// Returns true if the host's compilers generate code for this architecture.
    pub fn is_native(&self) -> bool {
        self.gnu_target.split('-').next() == Some(std::env::consts::ARCH)
    }
}

/// Every supported architecture. The first is the default.
pub(crate) static ARCHITECTURES: [Architecture; 7] = [
    Architecture {
        name: "amd64",
        is_big_endian: false,
        default_version: "6.12",
        kernel_flavour: "cloud-amd64",
        rust_target: "x86_64-unknown-linux-gnu",
        gnu_target: "x86_64-linux-gnu",
        qemu_program: "qemu-system-x86_64",
        qemu_packages: &["qemu-system-x86"],
        machine: "q35",
        cpus: &["qemu64", "max,la57=off,erms=off,fsrm=off"],
        serial_device: "virtio-serial-pci",
        console: "ttyS0",
        kernel_architecture: "x86_64",
        kernel_image: "arch/x86/boot/bzImage",
        kernel_options: "64BIT SERIAL_8250 SERIAL_8250_CONSOLE",
    },
    Architecture {
        name: "arm64",
        is_big_endian: false,
        default_version: "6.12",
        kernel_flavour: "cloud-arm64",
        rust_target: "aarch64-unknown-linux-gnu",
        gnu_target: "aarch64-linux-gnu",
        qemu_program: "qemu-system-aarch64",
        qemu_packages: &["qemu-system-arm"],
        machine: "virt",
        cpus: &["cortex-a72", "max,pauth-impdef=on,sve=off"],
        serial_device: "virtio-serial-pci",
        console: "ttyAMA0",
        kernel_architecture: "arm64",
        kernel_image: "arch/arm64/boot/Image",
        kernel_options: "PCI_HOST_GENERIC SERIAL_AMBA_PL011 SERIAL_AMBA_PL011_CONSOLE ARM64_USE_LSE_ATOMICS",
    },
    Architecture {
        name: "ppc64el",
        is_big_endian: false,
        default_version: "6.12",
        kernel_flavour: "powerpc64le",
        rust_target: "powerpc64le-unknown-linux-gnu",
        gnu_target: "powerpc64le-linux-gnu",
        qemu_program: "qemu-system-ppc64",
        qemu_packages: &["qemu-system-ppc"],
        machine: "pseries,x-vof=on",
        cpus: &["power9", "power10"],
        serial_device: "virtio-serial-pci",
        console: "hvc0",
        kernel_architecture: "powerpc",
        kernel_image: "vmlinux",
        kernel_options: "PPC64 PPC_BOOK3S_64 CPU_LITTLE_ENDIAN PPC_PSERIES PPC_64S_HASH_MMU PPC_RADIX_MMU PPC_OF_BOOT_TRAMPOLINE HVC_CONSOLE ALTIVEC VSX",
    },
    Architecture {
        name: "armhf",
        is_big_endian: false,
        default_version: "6.12",
        kernel_flavour: "armmp",
        rust_target: "armv7-unknown-linux-gnueabihf",
        gnu_target: "arm-linux-gnueabihf",
        qemu_program: "qemu-system-arm",
        qemu_packages: &["qemu-system-arm"],
        machine: "virt,highmem=off",
        cpus: &["cortex-a15"],
        serial_device: "virtio-serial-pci",
        console: "ttyAMA0",
        kernel_architecture: "arm",
        kernel_image: "arch/arm/boot/zImage",
        kernel_options: "MMU ARCH_MULTIPLATFORM ARCH_MULTI_V7 ARCH_VIRT AEABI VFP NEON ARM_THUMB KUSER_HELPERS PCI_HOST_GENERIC SERIAL_AMBA_PL011 SERIAL_AMBA_PL011_CONSOLE",
    },
    Architecture {
        name: "s390x",
        is_big_endian: true,
        default_version: "6.1",
        kernel_flavour: "s390x",
        rust_target: "s390x-unknown-linux-gnu",
        gnu_target: "s390x-linux-gnu",
        qemu_program: "qemu-system-s390x",
        qemu_packages: &["qemu-system-s390x", "qemu-system-misc"],
        machine: "s390-ccw-virtio",
        cpus: &["qemu"],
        serial_device: "virtio-serial-ccw",
        console: "ttysclp0",
        kernel_architecture: "s390",
        kernel_image: "arch/s390/boot/bzImage",
        kernel_options: "MARCH_Z196 S390_GUEST SCLP_VT220_TTY SCLP_VT220_CONSOLE",
    },
    Architecture {
        name: "riscv64",
        is_big_endian: false,
        default_version: "6.12",
        kernel_flavour: "riscv64",
        rust_target: "riscv64gc-unknown-linux-gnu",
        gnu_target: "riscv64-linux-gnu",
        qemu_program: "qemu-system-riscv64",
        qemu_packages: &["qemu-system-riscv", "qemu-system-misc"],
        machine: "virt",
        cpus: &["rv64,zba=off,zbb=off,zbc=off,zbs=off", "rv64,zba=on,zbb=on"],
        serial_device: "virtio-serial-pci",
        console: "ttyS0",
        kernel_architecture: "riscv",
        kernel_image: "arch/riscv/boot/Image",
        kernel_options: "MMU ARCH_VIRT FPU RISCV_ISA_C RISCV_ISA_ZBA RISCV_ISA_ZBB RISCV_ISA_FALLBACK PCI_HOST_GENERIC SERIAL_8250 SERIAL_8250_CONSOLE SERIAL_OF_PLATFORM",
    },
    Architecture {
        name: "mips64el",
        is_big_endian: false,
        default_version: "6.12",
        kernel_flavour: "5kc-malta",
        rust_target: "mips64el-unknown-linux-gnuabi64",
        gnu_target: "mips64el-linux-gnuabi64",
        qemu_program: "qemu-system-mips64el",
        qemu_packages: &["qemu-system-mips"],
        machine: "malta",
        cpus: &["MIPS64R2-generic"],
        serial_device: "virtio-serial-pci",
        console: "ttyS0",
        kernel_architecture: "mips",
        kernel_image: "vmlinux",
        kernel_options: "MIPS_MALTA CPU_LITTLE_ENDIAN CPU_MIPS64_R2 64BIT MIPS_FP_SUPPORT SERIAL_8250 SERIAL_8250_CONSOLE",
    },
];
