//! The platforms that describe a case's helpers and maps to PREVAIL.

use bpfdiff_model::helpers::Helper;
use bpfdiff_testcase::{Case, ProgramType};
use prevail::{
    elf_loader::UnmarshalError,
    linux::{linux_platform::LinuxPlatform, spec_prototypes::HelperPrototype},
    platform::EbpfPlatform,
    spec::{
        config::EbpfVerifierOptions,
        ebpf_base::{EbpfArgumentType, EbpfReturnType},
        type_descriptors::{EbpfMapDescriptor, EbpfMapType, EbpfProgramType, ProgramInfo},
    },
};

/// The helper prototypes, indexed by argument count.
static PROTOTYPES: [HelperPrototype; 6] = [
    create_prototype(0),
    create_prototype(1),
    create_prototype(2),
    create_prototype(3),
    create_prototype(4),
    create_prototype(5),
];

/// PREVAIL's Linux platform, with the model's helpers instead of Linux's.
#[derive(Default)]
pub(super) struct Platform(LinuxPlatform);

/// Returns PREVAIL's Linux platform with the program type and the maps of `case`, and their description.
pub(super) fn create_linux_platform(case: &Case) -> (LinuxPlatform, ProgramInfo) {
    let mut platform = LinuxPlatform::new();
    let section = match case.environment.program_type {
        ProgramType::Xdp => "xdp",
        ProgramType::Tc => "classifier",
        ProgramType::Socket => "socket",
    };
    let program_type = platform.get_program_type(section, "");
    platform.set_program_type(&program_type);
    let maps = case.environment.all_maps(&case.memory).zip(1..);
    platform.map_descriptors = maps
        .map(|(map, original_fd)| EbpfMapDescriptor {
            original_fd,
            map_type: map.kind.kernel_type(),
            key_size: map.key_size,
            value_size: map.value_size,
            max_entries: map.max_entries,
            inner_map_fd: -1,
            name: String::new(),
            is_inner_map_template: false,
        })
        .collect();
    let info = ProgramInfo {
        program_type,
        map_descriptors: platform.map_descriptors.clone(),
        ..ProgramInfo::default()
    };
    (platform, info)
}

/// Describes a helper that takes `arity` arguments of any type and returns a scalar.
const fn create_prototype(arity: usize) -> HelperPrototype {
    let mut argument_type = [EbpfArgumentType::DontCare; 5];
    let mut index = 0;
    while index < arity {
        argument_type[index] = EbpfArgumentType::Anything;
        index += 1;
    }
    HelperPrototype {
        name: "helper",
        return_type: EbpfReturnType::Integer,
        argument_type,
        reallocate_packet: false,
        ctx_descriptor: None,
        unsupported: false,
        might_sleep: false,
        zero_args_mask: 0,
        allowed_map_types: 0,
    }
}

impl EbpfPlatform for Platform {
    fn try_get_helper_prototype(&self, id: i32) -> Option<&HelperPrototype> {
        Helper::from_id(id as u64).map(|helper| &PROTOTYPES[helper.arity()])
    }

    fn get_helper_prototype(&self, id: i32) -> &HelperPrototype {
        self.try_get_helper_prototype(id).expect("PREVAIL has checked `is_helper_usable(id)`")
    }

    fn is_helper_usable(&self, id: i32) -> bool {
        self.try_get_helper_prototype(id).is_some()
    }

    fn get_program_type(&self, section: &str, path: &str) -> EbpfProgramType {
        self.0.get_program_type(section, path)
    }

    fn map_record_size(&self) -> usize {
        self.0.map_record_size()
    }

    fn parse_maps_section(
        &mut self,
        descriptors: &mut Vec<EbpfMapDescriptor>,
        data: &[u8],
        record_size: usize,
        count: usize,
        options: &EbpfVerifierOptions,
    ) {
        self.0.parse_maps_section(descriptors, data, record_size, count, options);
    }

    fn resolve_inner_map_references(
        &self,
        descriptors: &mut Vec<EbpfMapDescriptor>,
    ) -> Result<(), UnmarshalError> {
        self.0.resolve_inner_map_references(descriptors)
    }

    fn get_map_descriptor(&self, map_fd: i32) -> Option<&EbpfMapDescriptor> {
        self.0.get_map_descriptor(map_fd)
    }

    fn get_map_type(&self, platform_specific_type: u32) -> EbpfMapType {
        self.0.get_map_type(platform_specific_type)
    }

    fn supported_conformance_groups(&self) -> u32 {
        self.0.supported_conformance_groups()
    }
}
