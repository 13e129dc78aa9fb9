//! `bpfdiff setup`: downloads and caches the dependencies of a runtime family.

use crate::{
    context::{GlobalOptions, Status},
    output::{print_json, print_notice},
};
use anyhow::{bail, ensure};
use bpfdiff_vm::UserEmulator;
use clap::ValueEnum;
use serde_json::json;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(required = true, value_name = "FAMILY", ignore_case = true)]
    families: Vec<Family>,
    /// The Debian mirror from which kernels are downloaded [default: the one in the host's APT sources]
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Family {
    /// Debian's kernel for --guest or a build of --source, QEMU if it is missing, and the guest's /init
    Linux,
    /// Debian's librte-bpf, for the host or for --architecture
    Dpdk,
    /// qemu-user, a C library and a server, for a --library of another architecture or for --architecture
    Library,
}

pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    let mut ready_names = Vec::new();
    for family in &arguments.families {
        let family_name = match family {
            Family::Linux => {
                bpfdiff_vm::set_up(&options.selection.guest, arguments.mirror.as_deref())
                    .map(|()| "linux")?
            }
            Family::Dpdk => {
                let architecture = options.selection.find_foreign_architecture()?;
                architecture.into_iter().try_for_each(UserEmulator::set_up)?;
                bpfdiff_runtimes::dpdk::set_up(architecture).map(|()| "dpdk")?
            }
            Family::Library => {
                let architectures = options.selection.list_foreign_architectures()?;
                ensure!(
                    !architectures.is_empty(),
                    "pass --architecture, or a --library of another architecture; the host's needs no setup"
                );
                for architecture in architectures {
                    UserEmulator::set_up(architecture)?;
                    print_notice(format_args!("libraries for {} are ready", architecture.name));
                    ready_names.push(architecture.name.into());
                }
                continue;
            }
        };
        // Starting the engines verifies the setup.
        let engines = options.selection.with_list(family_name).start_each()?;
        if engines.iter().all(|(_, started)| started.is_err())
            && let Some((_, Err(reason))) = engines.first()
        {
            bail!("{reason}");
        }
        for (name, started) in engines {
            match started {
                Ok(engine) => {
                    print_notice(format_args!("{name} {} is ready", engine.info().version));
                    ready_names.push(name);
                }
                Err(reason) => print_notice(format_args!("{name} is unavailable: {reason}")),
            }
        }
    }
    if options.json {
        print_json(&json!({ "ready": ready_names }))?;
    }
    Ok(Status::Success)
}
