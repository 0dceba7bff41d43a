//! The rules of docs/architecture.md, checked on the source of both crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

/// Each may use only those before it.
const LAYERS: &str = "error hash tunables wire layout protocol context store subfiling replace aggregate \
                      stage engine procedures lock file set_aside run drop_in";

/// A path from the crate's root.
type Name = Vec<String>;

/// A source file, without its unit tests.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// With no comments.
    code: String,
    /// What each name that it takes in stands for, as written.
    aliases: BTreeMap<String, Name>,
    /// The paths that it uses, as written. A re-export is no use.
    paths: Vec<Name>,
    defined: BTreeSet<String>,
}

impl Module {
    fn add_use(&mut self, mut path: Name, tree: &UseTree, is_use: bool) {
        let (name, alias) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree, is_use);
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|it| self.add_use(path.clone(), it, is_use));
            }
            UseTree::Glob(_) => return,
            UseTree::Name(it) => (&it.ident, &it.ident),
            UseTree::Rename(it) => (&it.ident, &it.rename),
        };
        path.extend((name != "self").then(|| name.to_string()));
        let alias = if alias == "self" { path.last().unwrap().clone() } else { alias.to_string() };
        self.paths.extend(is_use.then(|| path.clone()));
        self.aliases.insert(alias, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Use(it) => {
                return self.add_use(Vec::new(), &it.tree, matches!(it.vis, Visibility::Inherited));
            }
            Item::Mod(it) if it.ident == "tests" => return,
            Item::Mod(it) if it.content.is_some() => Some(&it.ident),
            Item::Const(it) => Some(&it.ident),
            Item::Enum(it) => Some(&it.ident),
            Item::Fn(it) => Some(&it.sig.ident),
            Item::Static(it) => Some(&it.ident),
            Item::Struct(it) => Some(&it.ident),
            Item::Trait(it) => Some(&it.ident),
            Item::Type(it) => Some(&it.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let (mut modules, mut left) = (BTreeMap::new(), vec![root.clone()]);
        while let Some(path) = left.pop() {
            if path.is_dir() {
                left.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
                continue;
            }
            let file = path.strip_prefix(&root).unwrap().with_extension("");
            let mut name: Name = file.iter().map(|it| it.to_str().unwrap().into()).collect();
            if path.extension().unwrap() != "rs" || name.last().unwrap().ends_with("tests") {
                continue;
            }
            name.pop_if(|last| last == "mod" || last == "lib");
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = lines.filter(|it| !it.trim_start().starts_with("//")).collect();
            let mut module = Module { file, code, ..Module::default() };
            module.visit_file(&syn::parse_file(&text).unwrap());
            modules.insert(name, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` means in `module`, if that is an item of this crate.
    fn home_of(&self, module: &[String], path: &[String]) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let (own, child) = (self.0.get(module)?, [module, &path[..1]].concat());
        match &first[..] {
            "crate" => self.home_of(&[], rest),
            "self" => self.home_of(module, rest),
            "super" => self.home_of(module.split_last()?.1, rest),
            _ if self.0.contains_key(&child) && !rest.is_empty() => self.home_of(&child, rest),
            _ if own.defined.contains(first) => Some(module.to_vec()),
            _ => {
                let meant = own.aliases.get(first)?;
                let is_foreign = meant[0] == *first && !self.0.contains_key(&child);
                (!is_foreign).then(|| self.home_of(module, &[meant, rest].concat()))?
            }
        }
    }

    /// Each module with each other one that it uses.
    fn uses(&self) -> BTreeSet<(Name, Name)> {
        let all = self.0.iter().flat_map(|(name, module)| {
            module.paths.iter().filter_map(|path| Some((name.clone(), self.home_of(name, path)?)))
        });
        let uses: BTreeSet<_> = all.filter(|(user, used)| user != used).collect();
        assert!(uses.len() > 2 * self.0.len(), "only {} uses were seen", uses.len());
        uses
    }

    /// The files that have any of `words`, outside the folders and files that are `allowed` to.
    fn strays(&self, words: &[&str], allowed: &[&str]) -> Vec<&Path> {
        let all = self.0.values().filter(|it| words.iter().any(|word| it.code.contains(word)));
        let all = all.map(|it| it.file.as_path());
        all.filter(|file| !allowed.iter().any(|it| file.starts_with(it))).collect()
    }
}

const NONE: [&Path; 0] = [];

#[test]
fn each_module_uses_only_those_below_it() {
    let layer = |name: &Name| LAYERS.split_whitespace().position(|it| it == name[0]).unwrap();
    for (user, used) in Crate::read("src").uses().iter().filter(|it| !it.0.is_empty()) {
        assert!(layer(used) <= layer(user), "{user:?} uses {used:?}, which is above it");
    }
}

#[test]
fn no_two_files_import_each_other() {
    let mut pairs = Vec::new();
    for uses in ["src", "rma/src"].map(|folder| Crate::read(folder).uses()) {
        let mutual = uses.iter().filter(|(a, b)| a < b && uses.contains(&(b.clone(), a.clone())));
        pairs.extend(mutual.map(|(a, b)| format!("{} and {}", a.join("::"), b.join("::"))));
    }
    assert!(pairs.is_empty(), "{pairs:#?}");
}

#[test]
fn protocols_have_no_mpi_and_no_file() {
    let source = Crate::read("src");
    for (_, module) in source.0.iter().filter(|it| it.1.file.starts_with("protocol")) {
        let Module { file, code, paths, .. } = module;
        for path in paths.iter().filter(|path| path[0] == "sharedfp_rma") {
            assert!(["sync", "Atomic", "Backoff"].contains(&&*path[1]), "{file:?} uses {path:?}");
        }
        assert!(!code.contains("mpi::") && !code.contains("fs::"), "{file:?}");
    }
}

#[test]
fn only_the_store_knows_which_file_system_it_has() {
    let source = Crate::read("src");
    assert_eq!(
        source.strays(&["statfs", "mountinfo", "NFS,", "GLUSTER", "FUSE,"], &["store/fs"]),
        NONE
    );
}

#[test]
fn a_file_is_published_and_refreshed_by_its_fence() {
    // A stage that hands bytes to another host does so itself, in the middle of its protocol.
    let stages = ["stage/buffer/across", "stage/carried", "stage/log/output", "protocol/cache"];
    let allowed = [&["store", "engine/fence", "engine/side_file"][..], &stages].concat();
    let words = [".publish()", ".invalidate(true", ".invalidate(false", ".refresh()"];
    assert_eq!(Crate::read("src").strays(&words, &allowed), NONE);
}

#[test]
fn no_code_looks_at_the_text_of_an_error() {
    assert_eq!(Crate::read("src").strays(&[".cause", "to_string().contains("], &["error"]), NONE);
}

#[test]
fn the_front_ends_use_no_internals() {
    for folder in ["preload", "cli"] {
        let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("Cargo.toml");
        assert!(!fs::read_to_string(manifest).unwrap().contains("internals"));
        assert_eq!(Crate::read(&format!("{folder}/src")).strays(&["internals"], &[]), NONE);
    }
}
