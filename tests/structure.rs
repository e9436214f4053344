//! The shape of the code that `docs/architecture.md` describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// `Node::builder` returns a `Builder`, whose `open` returns a `Node`. The public interface forces that.
const ALLOWED: (&str, &str) = ("api/node", "api/builder");

type Edges = BTreeSet<(String, String)>;

/// One source file, without its unit tests.
struct Module {
    path: Vec<String>,
    code: String,
}

fn modules_of(krate: &str) -> Vec<Module> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(krate).join("src");
    let mut modules = Vec::new();
    collect(&root, &[], &mut modules);
    modules
}

fn collect(dir: &Path, parent: &[String], modules: &mut Vec<Module>) {
    for file in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let mut path = parent.to_vec();
        path.extend((!["mod", "lib", "main"].contains(&name)).then(|| name.to_owned()));
        if file.is_dir() {
            collect(&file, &path, modules);
        } else if !["tests", "testing"].contains(&name) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            modules.push(Module { path, code });
        }
    }
}

/// The paths that a module imports from its own crate. rustfmt keeps braces to the end of a path.
fn imports(module: &Module) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for statement in module.code.split("\nuse ").skip(1) {
        let statement = statement.split(';').next().unwrap();
        let (stem, names) = statement.split_once('{').unwrap_or((statement, ""));
        for name in names.trim_end_matches('}').split(',') {
            let mut path = module.path.clone();
            for part in format!("{stem}{}", name.trim()).split("::") {
                match part {
                    "crate" => path.clear(),
                    "super" => _ = path.pop(),
                    _ => path.push(part.to_owned()),
                }
            }
            paths.push(path);
        }
    }
    let code = module.code.lines().filter(|line| !line.trim_start().starts_with("//"));
    for inline in
        code.filter(|line| !line.starts_with("use ")).flat_map(|l| l.split("crate::").skip(1))
    {
        let path =
            inline.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).next().unwrap();
        paths.push(path.split("::").map(str::to_owned).collect());
    }
    paths
}

/// Which module uses which of its siblings, directly or through any module inside either.
fn edges(modules: &[Module]) -> Edges {
    let mut edges = Edges::new();
    for module in modules {
        for import in imports(module) {
            let shared = module.path.iter().zip(&import).take_while(|(a, b)| a == b).count();
            let sibling = |path: &[String]| match path.get(..=shared) {
                Some(inner) if modules.iter().any(|module| module.path == inner) => inner.join("/"),
                _ => format!("{}/mod", path[..shared].join("/")),
            };
            edges.insert((sibling(&module.path), sibling(&import)));
        }
    }
    edges.retain(|(from, to)| from != to);
    edges
}

/// The edges that are left once those that cannot be on a cycle have been taken away.
fn cycles(mut edges: Edges) -> Edges {
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|(user, _)| user == to) && before.iter().any(|(_, used)| used == from)
        });
        if edges == before {
            return edges;
        }
    }
}

#[test]
fn imports_point_one_way() {
    let known = [("kinlog", "runtime", "engine"), ("kinlog-cli", "watch", "socket")];
    for (krate, user, used) in known {
        let mut edges = edges(&modules_of(krate));
        edges.remove(&(ALLOWED.0.into(), ALLOWED.1.into()));
        assert_eq!(cycles(edges.clone()), Edges::new(), "in {krate}");
        edges.insert((used.into(), user.into()));
        assert_ne!(cycles(edges), Edges::new(), "an import the other way must be noticed");
    }
}

#[test]
fn modules_use_only_those_below_them_in_the_architectures_tables() {
    let page = include_str!("../docs/architecture.md");
    let edges = edges(&modules_of("kinlog"));
    let row = |module: &str| {
        let name = module.strip_prefix("engine/").unwrap_or(module);
        page.find(&format!("\n| `{name}/` |")).or(page.find(&format!("\n| `{name}.rs` |")))
    };
    let mut checked = 0;
    for (user, used) in &edges {
        if let Some((above, below)) = row(user).zip(row(used)) {
            assert!(above < below, "{user} uses {used}");
            checked += 1;
        }
    }
    assert!(checked >= 20, "the tables were not found");
}

#[test]
fn the_engine_is_in_few_files_and_has_no_async_code() {
    let modules = modules_of("kinlog");
    let with = |text: &str| {
        let found = modules.iter().filter(|module| module.code.contains(text));
        Vec::from_iter(found.map(|module| module.path.join("/")))
    };
    let files = with("\nimpl Engine {");
    assert!((1..=5).contains(&files.len()), "give the new code a part of its own: {files:?}");
    assert_eq!(with("tokio::").into_iter().find(|path| path.starts_with("engine")), None);
    assert_eq!([with("\nimpl Node {"), with("\nimpl Group {")], [["api/node"], ["api/group"]]);
}

#[test]
fn no_file_has_grown_to_600_lines_and_the_cores_group_spreads_no_further() {
    for krate in
        ["kinlog", "kinlog-cli", "kinlog-core", "kinlog-iroh", "kinlog-sim", "kinlog-store"]
    {
        for Module { path, code } in modules_of(krate) {
            assert!(code.lines().count() < 600, "split {} in {krate}", path.join("/"));
        }
    }
    let core = modules_of("kinlog-core");
    let files = core.iter().filter(|module| module.code.contains("\nimpl Group {")).count();
    assert!((1..=10).contains(&files), "put the new queries on a view, as `People` has them");
}
