//! Resolves a list of selectors to runtimes. A selector is the name of an engine or of a family.

use crate::{
    linux,
    options::{NamedValue, Selection},
    registry::{Family, StartResult, list_families, list_linked_families},
};
use bpfdiff_executor::{MODEL_NAME, Runtime};

/// The oracle stores a set of runtimes in 64 bits.
const MAX_RUNTIMES: usize = 64;

/// The reason why a [`Selection`] is invalid or cannot be started.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    /// A selector matches no engine.
    #[error("unknown runtime `{name}`; choose from {choices}, or a family such as `rbpf`")]
    Unknown {
        /// The selector.
        name: String,
        /// The names of all engines, separated by commas.
        choices: String,
    },
    /// None of the engines that a selector matches could be started.
    #[error("{name} is unavailable: {reason}")]
    Unavailable {
        /// The selector.
        name: String,
        /// The error of the first matching engine.
        reason: String,
    },
    /// The name of a plugin or library also matches an engine that is not its own.
    #[error("the name `{0}` is already in use; choose another name for the plugin or library")]
    DuplicateName(String),
    /// A profile has this name, which is not that of an external runtime.
    #[error("--profile names `{0}`, which is no plugin, server or library")]
    UnusedProfile(String),
    /// The plugins and libraries bring the number of runtimes to this count, which is too high.
    #[error("runtime count {0} exceeds the limit of {MAX_RUNTIMES}")]
    TooManyRuntimes(usize),
}

/// Starts the runtimes that `list` selects. `list` contains engine names and family names,
/// separated by commas.
pub fn select(list: &str) -> Result<Vec<Box<dyn Runtime>>, SelectionError> {
    Selection::default().with_list(list).start()
}

impl Selection {
    /// Returns a copy that selects exactly `list`, without the plugins and libraries that `list`
    /// does not name.
    pub fn with_list(&self, list: &str) -> Self {
        let mut selection = Self { runtimes: Some(list.into()), ..self.clone() };
        selection.plugins.retain(|plugin| self.is_listed(plugin, list));
        selection.libraries.retain(|library| self.is_listed(library, list));
        selection.servers.retain(|server| self.is_listed(server, list));
        selection.profiles.retain(|profile| self.is_listed(profile, list));
        selection
    }

    /// Returns the effective selectors, separated by commas.
    ///
    /// If `runtimes` names no plugin and no library, all of them are appended. If there is still no
    /// selector, the result is the families that are linked into this build, or only the model.
    pub fn resolve_list(&self) -> String {
        let list = self.runtimes.as_deref();
        let mut selectors = Vec::from_iter(list);
        let user_runtimes = self.iter_user_runtimes();
        if !user_runtimes.clone().any(|runtime| self.is_listed(runtime, list.unwrap_or_default())) {
            selectors.extend(user_runtimes.map(|runtime| runtime.name.as_str()));
        }
        if selectors.is_empty() {
            selectors = list_linked_families();
        }
        if selectors.is_empty() {
            selectors.push(MODEL_NAME);
        }
        selectors.join(",")
    }

    /// Returns the selectors that the user has given, which is none for the default runtimes.
    pub fn list_named_selectors(&self) -> Vec<String> {
        if self.runtimes.is_none() && self.iter_user_runtimes().next().is_none() {
            return Vec::new();
        }
        self.list_selectors()
    }

    fn list_selectors(&self) -> Vec<String> {
        self.resolve_list().split(',').map(|name| name.trim().to_owned()).collect()
    }

    /// Returns the command-line arguments that select `engine_names` with the same configuration.
    pub fn get_replay_arguments(&self, engine_names: &[&str]) -> Vec<String> {
        let list = engine_names.join(",");
        let selection = self.with_list(&list);
        let uses_family =
            |family| engine_names.iter().any(|name| self.selector_matches(family, name));
        let mut arguments = Vec::new();
        let mut add_option = |flag: &str, value: String| arguments.extend([flag.to_owned(), value]);

        add_option("--runtimes", list);
        if uses_family(linux::FAMILY) {
            for (flag, value) in self.guest.list_replay_options() {
                add_option(flag, value);
            }
        }
        for (family, flag, path) in
            [("dpdk", "--dpdk-lib", &self.dpdk_lib), ("ubpf", "--ubpf-lib", &self.ubpf_lib)]
        {
            if let Some(path) = path
                && uses_family(family)
            {
                add_option(flag, path.display().to_string());
            }
        }
        if let Some(seconds) = self.plugin_timeout
            && !(selection.plugins.is_empty() && selection.servers.is_empty())
        {
            add_option("--plugin-timeout", seconds.to_string());
        }
        if let Some(name) = &self.architecture
            && uses_family("dpdk")
        {
            add_option("--architecture", name.clone());
        }
        for (flag, values) in [
            ("--library", &selection.libraries),
            ("--plugin", &selection.plugins),
            ("--server", &selection.servers),
            ("--profile", &selection.profiles),
        ] {
            for value in values {
                add_option(flag, value.to_string());
            }
        }
        arguments
    }

    /// Starts the selected runtimes. A family selects those of its engines that are available, and
    /// each selector that the user has given must yield at least one.
    ///
    /// The result is in registry order, so the order of the selectors does not affect which
    /// programs are generated.
    pub fn start(&self) -> Result<Vec<Box<dyn Runtime>>, SelectionError> {
        let selectors = self.validate_selectors()?;
        let results = self.start_matching(|name| self.any_selector_matches(&selectors, name));
        for selector in self.list_named_selectors() {
            let matching: Vec<_> = results
                .iter()
                .filter(|(name, _)| self.selector_matches(&selector, name))
                .map(|(_, result)| result)
                .collect();
            if let Some(Err(reason)) = matching.first()
                && matching.iter().all(|result| result.is_err())
            {
                return Err(SelectionError::Unavailable { name: selector, reason: reason.clone() });
            }
        }
        Ok(results.into_iter().filter_map(|(_, result)| result.ok()).collect())
    }

    /// Tries to start each selected engine, or every engine if `runtimes` is `None`. Returns each
    /// engine's name with its result.
    pub fn start_each(&self) -> Result<Vec<(String, StartResult)>, SelectionError> {
        let selectors = self.validate_selectors()?;
        Ok(self.start_matching(|name| {
            self.runtimes.is_none() || self.any_selector_matches(&selectors, name)
        }))
    }

    /// Checks that engine names are unique and that each selector matches an engine, and returns
    /// the selectors. It starts nothing.
    pub fn validate_selectors(&self) -> Result<Vec<String>, SelectionError> {
        let mut engine_names = vec![MODEL_NAME.to_owned()];
        let families = list_families(self);
        engine_names.extend(families.iter().flat_map(|family| family.engine_names.clone()));
        if engine_names.len() > MAX_RUNTIMES {
            return Err(SelectionError::TooManyRuntimes(engine_names.len()));
        }
        let count_matches = |selector: &str| {
            engine_names
                .iter()
                .filter(|name| self.matches_in_families(&families, selector, name))
                .count()
        };
        for family in families.iter().filter(|family| family.is_user_defined()) {
            let is_shared = |name: &String| {
                engine_names.iter().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1
            };
            if count_matches(family.name) > family.engine_names.len()
                || family.engine_names.iter().any(is_shared)
            {
                return Err(SelectionError::DuplicateName(family.name.into()));
            }
        }
        for NamedValue { name, .. } in &self.profiles {
            if !families
                .iter()
                .any(|family| family.name.eq_ignore_ascii_case(name) && family.accepts_profile())
            {
                return Err(SelectionError::UnusedProfile(name.clone()));
            }
        }

        let selectors = self.list_selectors();
        if let Some(name) = selectors.iter().find(|selector| count_matches(selector) == 0) {
            let choices = engine_names.join(", ");
            return Err(SelectionError::Unknown { name: name.clone(), choices });
        }
        Ok(selectors)
    }

    /// Returns true if `selector` is `engine_name` or the name of that engine's family, ignoring
    /// ASCII case. A plugin shadows a family of the same name.
    pub fn selector_matches(&self, selector: &str, engine_name: &str) -> bool {
        self.matches_in_families(&list_families(self), selector, engine_name)
    }

    fn matches_in_families(
        &self,
        families: &[Family<'_>],
        selector: &str,
        engine_name: &str,
    ) -> bool {
        let selector = selector.trim();
        if selector.eq_ignore_ascii_case(engine_name) {
            return true;
        }
        if self
            .plugins
            .iter()
            .chain(&self.servers)
            .any(|plugin| plugin.name.eq_ignore_ascii_case(selector))
        {
            return false;
        }
        families
            .iter()
            .filter(|family| family.name.eq_ignore_ascii_case(selector))
            .flat_map(|family| &family.engine_names)
            .any(|name| name.eq_ignore_ascii_case(engine_name))
    }

    fn any_selector_matches(&self, selectors: &[String], engine_name: &str) -> bool {
        selectors.iter().any(|selector| self.selector_matches(selector, engine_name))
    }

    /// Returns true if `list` names `user_runtime` or one of its engines.
    fn is_listed(&self, user_runtime: &NamedValue, list: &str) -> bool {
        list.split(',').any(|entry| self.selector_matches(&user_runtime.name, entry.trim()))
    }

    /// Starts each engine whose name satisfies `is_selected`, in registry order.
    fn start_matching(&self, is_selected: impl Fn(&str) -> bool) -> Vec<(String, StartResult)> {
        let mut results = Vec::new();
        for family in list_families(self) {
            let names = &family.engine_names;
            let indices: Vec<_> =
                (0..names.len()).filter(|&index| is_selected(&names[index])).collect();
            if !indices.is_empty() {
                let selected_names = indices.iter().map(|&index| names[index].clone());
                results.extend(selected_names.zip(family.start_engines(&indices)));
            }
        }
        results
    }
}
