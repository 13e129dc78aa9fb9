//! Tests the resolution of selectors, and the descriptions of the runtimes that they start.

use bpfdiff_runtimes::{NamedValue, Selection, SelectionError, select};
use std::{assert_matches, num::NonZero};

/// A plugin that prints r0 = 0 for every program.
const PLUGIN_COMMAND: &str = "sh -c 'echo 0'";

fn create_named_values(names: &[&str], value: &str) -> Vec<NamedValue> {
    names.iter().map(|name| format!("{name}={value}").parse().unwrap()).collect()
}

fn select_plugins(names: &[&str]) -> Selection {
    Selection { plugins: create_named_values(names, PLUGIN_COMMAND), ..Selection::default() }
}

fn select_libraries(names: &[&str]) -> Selection {
    Selection { libraries: create_named_values(names, "missing.so"), ..Selection::default() }
}

/// Returns the names of the engines that `selection` tries to start.
fn list_engine_names(selection: &Selection) -> Vec<String> {
    selection.start_each().unwrap().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn each_plugin_is_its_own_family_even_with_a_common_prefix() {
    for names in [["old", "new"], ["vm-old", "vm-new"]] {
        let runtimes = select_plugins(&names).start().unwrap();
        let families: Vec<_> = runtimes.iter().map(|runtime| runtime.info().family).collect();
        assert_eq!(families, names);
    }
}

#[test]
fn a_prefix_of_a_plugin_name_is_not_a_selector() {
    let selection =
        Selection { runtimes: Some("vm".into()), ..select_plugins(&["vm-old", "vm-new"]) };
    assert!(!selection.selector_matches("vm", "vm-old"));
    assert_matches!(
        selection.validate_selectors(),
        Err(SelectionError::Unknown { name, .. }) if name == "vm"
    );
}

#[test]
fn a_library_name_with_a_hyphen_is_one_family() {
    let selection = select_libraries(&["my", "my-build"]);
    assert_eq!(
        list_engine_names(&selection.with_list("my-build")),
        ["my-build-interp", "my-build-jit"]
    );
    assert_eq!(list_engine_names(&selection.with_list("my")), ["my-interp", "my-jit"]);
    assert_eq!(list_engine_names(&selection.with_list("MY-BUILD-jit")), ["my-build-jit"]);
    assert!(!selection.selector_matches("my", "my-build-jit"));
}

#[test]
fn a_library_replaces_the_built_in_family_of_the_same_name() {
    let selection = select_libraries(&["ubpf"]).with_list("ubpf");
    assert_eq!(list_engine_names(&selection), ["ubpf-interp", "ubpf-jit"]);
    let error = selection.start().err().unwrap().to_string();
    assert!(error.contains("cannot read missing.so"), "{error}");
}

#[test]
fn a_plugin_shadows_the_family_of_the_same_name() {
    assert_eq!(list_engine_names(&select_plugins(&["rbpf"]).with_list("rbpf")), ["rbpf"]);
}

#[test]
fn duplicate_names_are_rejected() {
    for selection in [
        select_plugins(&["model"]),
        select_plugins(&["rbpf-jit"]),
        select_plugins(&["vm", "VM"]),
        select_libraries(&["linux"]),
    ] {
        assert_matches!(selection.validate_selectors(), Err(SelectionError::DuplicateName(_)));
    }
}

#[test]
fn plugins_are_appended_unless_the_list_names_one() {
    let mut selection = select_plugins(&["old", "new"]);
    assert_eq!(selection.resolve_list(), "old,new");
    selection.runtimes = Some("rbpf".into());
    assert_eq!(selection.resolve_list(), "rbpf,old,new");
    selection.runtimes = Some("rbpf,new".into());
    assert_eq!(selection.resolve_list(), "rbpf,new");
}

#[test]
fn replay_arguments_contain_only_the_options_of_the_given_engines() {
    let selection = Selection {
        plugins: create_named_values(&["vm-old", "vm-new"], "./vm"),
        plugin_timeout: NonZero::new(3),
        ubpf_lib: Some("libubpf.so".into()),
        ..select_libraries(&["my-build"])
    };
    let format_arguments = |engine_names| selection.get_replay_arguments(engine_names).join(" ");
    assert_eq!(
        format_arguments(&["vm-new"]),
        "--runtimes vm-new --plugin-timeout 3 --plugin vm-new=./vm"
    );
    assert_eq!(
        format_arguments(&["my-build-jit"]),
        "--runtimes my-build-jit --library my-build=missing.so"
    );
    assert_eq!(
        format_arguments(&["linux-jit", "ubpf-jit"]),
        "--runtimes linux-jit,ubpf-jit --guest 6.12-amd64 --ubpf-lib libubpf.so"
    );
}

#[test]
fn a_linked_family_is_available_only_with_its_cargo_feature() {
    let default_selectors = Selection::default().validate_selectors().unwrap();
    for (family, is_enabled) in [
        ("rbpf", cfg!(feature = "rbpf")),
        ("sbpf", cfg!(feature = "sbpf")),
        ("prevail", cfg!(feature = "prevail")),
    ] {
        assert_eq!(default_selectors.contains(&family.to_owned()), is_enabled, "{family}");
        match select(family) {
            Ok(_) => assert!(is_enabled, "{family}"),
            Err(error) => {
                assert!(!is_enabled, "{error}");
                assert!(
                    error.to_string().contains(&format!("Cargo feature `{family}`")),
                    "{error}"
                );
            }
        }
    }
}

#[test]
fn linked_runtimes_report_their_registered_names_and_families() {
    for family in ["rbpf", "sbpf", "parrot", "prevail"] {
        for (name, result) in Selection::default().with_list(family).start_each().unwrap() {
            let Ok(runtime) = result else { continue };
            assert_eq!(runtime.info().name, name);
            assert_eq!(runtime.info().family, family);
        }
    }
}

#[test]
#[cfg(all(feature = "prevail", feature = "rbpf", feature = "sbpf", target_arch = "x86_64"))]
fn runtimes_start_in_registry_order() {
    let runtimes = select("prevail, sbpf, rbpf").unwrap();
    let names: Vec<_> = runtimes.iter().map(|runtime| runtime.info().name).collect();
    assert_eq!(
        names,
        ["rbpf-interp", "rbpf-jit", "rbpf-cranelift", "sbpf-interp", "sbpf-jit", "prevail"]
    );
}
