//! The interpreter, with the real `python3` and pip, and with wheels that the tests make.

use std::process::Command;

use crate::support::*;

const MAKE_WHEEL: &str = r#"
import sys, zipfile
package, module = sys.argv[1:]
with zipfile.ZipFile(f"{package}-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr(f"{module}.py", f"NAME = '{package}'")
    wheel.writestr(f"{package}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    wheel.writestr(f"{package}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{package}-1.0.dist-info/RECORD", "")
"#;

fn python(code: &str) -> Answer {
    call("python_interpreter", json!({"code": code}))
}

fn save(name: &str, code: &str) -> Answer {
    call("save_skill", json!({"name": name, "description": "Doubles a number.", "code": code}))
}

fn with_python<const N: usize>(answers: [Answer; N], sandbox: Value) -> Rig {
    Rig::new(steps(answers)).configured(json!({"toolsets": ["python"], "sandbox": sandbox}))
}

/// Each package holds one module. They come from the test's own server, so pip needs the network.
fn results_with_packages(rig: &Rig, packages: &[(&str, &str)]) -> Vec<String> {
    for (package, module) in packages {
        let made =
            Command::new("python3").args(["-c", MAKE_WHEEL, package, module]).current_dir(&rig.root).status();
        assert!(made.unwrap().success());
        let file = format!("{package}-1.0-py3-none-any.whl");
        let link = http(200, format!("<a href='/{file}'>{file}</a>")).header("content-type", "text/html");
        rig.serve(&format!("/simple/{}/", package.to_lowercase()), link);
        rig.serve(
            &format!("/{file}"),
            Answer::Http(200, vec![], std::fs::read(rig.root.join(&file)).unwrap()),
        );
    }
    rig.write("requirements-dev.txt", "\u{feff}Late>=1.0\r\nabsent # not on the index\r\n");
    let index = format!("{}/simple", rig.origin());
    rig.results_with(&[("PIP_CONFIG_FILE", "/dev/null"), ("PIP_INDEX_URL", &index)])
}

#[test]
#[ignore = "slow"]
fn missing_modules_are_installed_before_the_code_runs_even_with_the_network_closed() {
    for mode in ["landlock", "bubblewrap"] {
        let rig = with_python(
            [
                python(
                    "open('log', 'a').write('once ')\nimport yaml\nprint(yaml.NAME)\nopen('outputs/a.txt', 'w').write('ab');",
                ),
                python("open('log', 'a').write('paid ')\nimport importlib\nimportlib.import_module('late')"),
                python("open('log', 'a').write('never ')\nimport absent"),
                python(
                    "try:\n  import optional\nexcept ImportError:\n  open('/usr/escaped', 'w').write('x')",
                ),
            ],
            json!({"mode": mode}),
        );
        let results = results_with_packages(&rig, &[("PyYAML", "yaml"), ("late", "late")]);
        has(&results[0], &["PyYAML\n[exit code 0]", "[installed PyYAML]", "outputs/a.txt (2 bytes)"]);
        has(&results[1], &["[exit code 1]", "[installed late]", "was not run again"]);
        has(&results[2], &["Nothing was run", "absent was not installed"]);
        has(&results[3], &["line 4", "needs:"]);
        assert_eq!(rig.words("log"), ["once", "paid"]);
        assert!(!results[1].contains("a.txt"));
        assert!(!rig.visits().concat().contains("optional"), "its absence was handled");
    }
}

#[test]
#[ignore = "slow"]
fn a_misspelt_import_installs_nothing_and_gets_the_nearest_name() {
    let rig = with_python([python("import reqeusts"), python("__import__('reqe' + 'usts')")], json!({}));
    for result in results_with_packages(&rig, &[("reqeusts", "reqeusts")]) {
        has(&result, &["reqeusts was not installed", "did you mean \"requests\""]);
    }
    assert!(!rig.visits().concat().contains("reqeusts"));
}

#[test]
#[ignore = "slow"]
fn nothing_is_installed_when_that_is_forbidden() {
    let rig = with_python([python("import late")], json!({"allow_pip_install": false}));
    has(
        &results_with_packages(&rig, &[("late", "late")])[0],
        &["Nothing was run", "sandbox.allow_pip_install"],
    );
    assert!(!rig.visits().concat().contains("late"));
}

#[test]
#[ignore = "slow"]
fn the_users_own_environment_is_seen_and_never_changed() {
    let rig = with_python([python("import theirs, late\nprint(theirs.NAME, late.NAME)")], json!({}));
    let make =
        "python3 -m venv --without-pip .venv && cd .venv/lib/*/site-packages && echo 'NAME = 7' > theirs.py";
    rig.shell(make).finish(0);
    let listing = || rig.shell("find .venv | sort").finish(0).out;
    let before = listing();
    has(&results_with_packages(&rig, &[("late", "late")])[0], &["7 late"]);
    assert_eq!(listing(), before);
}

#[test]
#[ignore = "slow"]
fn a_skill_is_saved_only_if_it_imports_and_later_runs_are_told() {
    let rig = with_python(
        [
            save("broken", "def double(:"),
            save("../up", "x = 1"),
            save("mine", "x = 1"),
            save("doubling", "def double(n): return n"),
            save(
                "doubling.py",
                "def double(n): return 2 * n\nif __name__ == '__main__': raise SystemExit(1)",
            ),
            python("from skills.doubling import double\nprint(double(21))"),
        ],
        json!({}),
    );
    rig.write("skills/mine.py", "# by a person");
    rig.write("skills/skills.json", "\u{feff}{\"note\": \"kept\",\r\n\"skills\": null,}");
    let results = rig.results();
    has(&results[0], &["not saved", "SyntaxError"]);
    has(&results[1], &["no module name"]);
    has(&results[2], &["Choose another name"]);
    has(&results[5], &["42"]);
    let registry: Value = serde_json::from_str(&rig.read("skills/skills.json")).unwrap();
    assert_eq!((registry["note"].as_str(), registry["skills"].as_array().unwrap().len()), (Some("kept"), 1));
    assert_eq!(rig.read("skills/mine.py") + &rig.read("skills/broken.py"), "# by a person");

    rig.configure(json!({}));
    rig.script(team(
        steps([call("delegate_task", json!({"goal": "g", "agent_name": "code_interpreter"}))]),
        steps([]),
    ));
    let earlier = rig.request_count();
    rig.run(&["run", "again"]);
    rig.requests()[earlier..]
        .iter()
        .for_each(|request| has(&request.system, &["- doubling: Doubles a number."]));
}

#[test]
#[ignore = "slow"]
fn code_that_a_kill_cuts_off_is_reported_and_not_run_again() {
    let rig = with_python(
        [python("import time\nprint('so-far')\nopen('log', 'a').write('once ')\ntime.sleep(600)")],
        json!({}),
    );
    rig.start_until_held().kill();
    rig.run(&["resume", "s"]);
    has(&rig.last().results[0], &["interrupted"]);
    assert_eq!(rig.words("log"), ["once"]);
    rig.wait_until_no_process_is_left();
}

#[test]
#[ignore = "downloads pandas and matplotlib"]
fn a_table_becomes_statistics_and_a_chart() {
    let code = "import pandas as pd\nimport matplotlib.pyplot as plt\n\
                table = pd.read_csv('sales.csv')\nprint(table.sales.mean())\ntable.plot(x='month')\nplt.show()\nplt.bar([1], [2])\nplt.show()\nplt.close()";
    let rig = with_python([python(code)], json!({}));
    rig.write("sales.csv", "month,sales\n1,10\n2,30\n");
    let own: Vec<_> =
        std::env::vars().filter(|(name, _)| name.starts_with("PIP_") || name.contains("SSL_")).collect();
    let result =
        rig.results_with(&Vec::from_iter(own.iter().map(|(name, value)| (&**name, &**value)))).remove(0);
    has(&result, &["20.0", "[installed pandas]\n[installed matplotlib]\n[new files: outputs/figure-1.png"]);
    assert!(
        !result.contains("sandbox") && image::open(rig.work.join("outputs/figure-2.png")).is_ok(),
        "{result}"
    );
}

#[test]
#[ignore = "slow"]
fn the_workspaces_own_modules_are_followed_and_never_fetched_or_put_before_a_library() {
    let code = "open('log', 'a').write('once ')\nimport json, own, yaml, pathlib, multiprocessing
def square(n): return n * n
if __name__ == '__main__':
    print(own.NAME, yaml.NAME, json.dumps([]), (pathlib.Path(__file__).parent / 'yaml/a').read_text())
    open('log', 'a').write('then ')
    print(multiprocessing.get_context('spawn').Pool(1).map(square, [7]))";
    let rig = with_python([python(code)], json!({}));
    rig.write("src/own/__init__.py", "from .core import NAME");
    rig.write("src/own/core.py", "from late import NAME");
    rig.write("yaml/a", "data");
    rig.write("skills/json.py", "");
    has(
        &results_with_packages(&rig, &[("PyYAML", "yaml"), ("late", "late")])[0],
        &["late PyYAML [] data\n[49]"],
    );
    assert!(rig.read("log").starts_with("once then") && !rig.visits().concat().contains("own"));
}

#[test]
#[ignore = "slow"]
fn what_a_script_prints_is_shown_as_on_a_terminal_and_bad_bytes_are_named() {
    let code = r"import os; os.write(1, b'\x1b[32m1%\r99%\x1b[0m\n\xa35\n');";
    let result = with_python([python(code)], json!({})).results().remove(0);
    assert!(result.starts_with("99%\n\\xA35\n[the output is not UTF-8"), "{result}");
}

#[test]
#[ignore = "slow"]
fn what_pandas_will_need_is_installed_before_the_code_runs() {
    let code = "import pandas\nread_excel = lambda name: __import__('openpyxl').NAME\nread_excel('a.xlsx')";
    let rig = with_python([python(code)], json!({}));
    let results = results_with_packages(&rig, &[("pandas", "pandas"), ("openpyxl", "openpyxl")]);
    has(&results[0], &["'openpyxl'\n[exit code 0]"]);
    assert!(!results[0].contains("xlrd"));
}
