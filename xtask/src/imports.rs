//! Checks that imports go one way: no modules of a crate import each other, directly or by way of
//! others, except a parent and its child. Unit tests are exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};
use test_support::process::output;

use crate::cargo::workspace;

/// The segments of a path, such as `["server", "tls"]`.
type Segments = Vec<String>;

pub(crate) fn run() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(workspace());
    let metadata: serde_json::Value = serde_json::from_str(&output(&mut cargo)?)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages.flat_map(|package| package["targets"].as_array().into_iter().flatten());

    let mut found = Vec::new();
    for root in targets.filter_map(|target| target["src_path"].as_str()).map(Path::new) {
        let mut modules = Modules::default();
        modules.read(Segments::new(), root, &root.with_file_name(""))?;
        found.extend(modules.cycles().iter().map(|edge| format!("{}: {edge}", root.display())));
    }
    ensure!(found.is_empty(), "these imports are part of a cycle:\n{}", found.join("\n"));
    println!("no modules import each other");
    Ok(())
}

/// One crate's modules, by their paths from its root.
#[derive(Default)]
struct Modules(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    /// What each name that it brings in with `use` stands for.
    names: BTreeMap<String, Segments>,
    /// Every path that it mentions.
    paths: Vec<Segments>,
}

impl Modules {
    /// `folder` is where the files of the module's children are.
    fn read(&mut self, name: Segments, file: &Path, folder: &Path) -> Result<()> {
        let text =
            std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
        self.add(name, &syn::parse_file(&text)?.items, folder)
    }

    fn add(&mut self, name: Segments, items: &[Item], folder: &Path) -> Result<()> {
        let mut module = Module::default();
        for item in items {
            let Item::Mod(child) = item else {
                module.visit_item(item);
                continue;
            };
            if child.attrs.iter().any(is_cfg_test) {
                continue;
            }
            let child_name = [&name[..], &[child.ident.to_string()]].concat();
            if let Some(path) = child.attrs.iter().find_map(explicit_path) {
                let file = folder.join(path);
                self.read(child_name, &file, &file.with_file_name(""))?;
                continue;
            }
            let folder = folder.join(child.ident.to_string());
            let file = folder.with_extension("rs");
            match &child.content {
                Some((_, items)) => self.add(child_name, items, &folder)?,
                None if file.exists() => self.read(child_name, &file, &folder)?,
                None => self.read(child_name, &folder.join("mod.rs"), &folder)?,
            }
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// The module that defines what `path` names in `from`. Re-exports are followed.
    fn resolve(&self, from: &Segments, path: &[String]) -> Segments {
        let mut at = from.clone();
        for segment in path {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            match (segment.as_str(), self.0[&at].names.get(segment)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(target)) if target[0] != *segment => {
                    at = self.resolve(&at, target);
                    // Only a module of this crate leads further. A type or a function may share its
                    // name with a module, or with another crate.
                    if at.last() != target.last() {
                        break;
                    }
                }
                _ => break,
            }
        }
        at
    }

    /// The imports between siblings, or their descendants, from which imports lead back.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().map(|path| self.resolve(from, path)) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                if let (Some(a), Some(b)) = (from.get(..=shared), to.get(..=shared)) {
                    let example = format!("{} imports {}", from.join("::"), to.join("::"));
                    edges.insert((a.to_vec(), b.to_vec()), example);
                }
            }
        }
        let leads = |from: &Segments, to: &Segments| {
            let mut reached = BTreeSet::from([from]);
            while let Some((_, next)) =
                edges.keys().find(|(a, b)| reached.contains(a) && !reached.contains(b))
            {
                reached.insert(next);
            }
            reached.contains(to)
        };
        edges.iter().filter(|((a, b), _)| leads(b, a)).map(|(_, text)| text.clone()).collect()
    }
}

/// The file that `#[path = "..."]` names.
fn explicit_path(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok()?;
    match &pair.value {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(file), .. }) => {
            pair.path.is_ident("path").then(|| file.value())
        }
        _ => None,
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(plain) => (&plain.ident, &plain.ident),
            UseTree::Rename(renamed) => (&renamed.ident, &renamed.rename),
        };
        path.push(last.to_string());
        if name != "self" {
            self.names.insert(name.to_string(), path.clone());
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Segments::new(), &item.tree);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(source: &str) -> Vec<String> {
        let mut modules = Modules::default();
        let items = syn::parse_file(source).unwrap().items;
        modules.add(Segments::new(), &items, Path::new("")).unwrap();
        modules.cycles()
    }

    #[test]
    fn a_cycle_is_found_through_a_re_export_and_a_descendant() {
        let source = "pub use a::A;
                      mod a { mod inner { fn f() { crate::b::g() } } }
                      mod b { use super::c::{self, C}; }
                      mod c { use crate::A; }";
        assert_eq!(cycles(source), ["a::inner imports b", "b imports c", "c imports a"]);
        assert!(cycles(&source.replace("use crate::A;", "")).is_empty());
    }

    #[test]
    fn a_function_may_share_its_name_with_another_crate() {
        assert!(cycles("mod a { use bytes::Bytes; use units::bytes; }").is_empty());
    }

    #[test]
    fn a_parent_and_its_child_may_import_each_other() {
        assert!(cycles("mod a { use self::b::B; struct A; mod b { use super::A; } }").is_empty());
    }
}
