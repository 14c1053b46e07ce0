use super::*;

const PLAIN: &str = "current-context: prod\nusers:\n- name: me\n  user:\n    username: admin\n";

fn read_bytes(bytes: impl AsRef<[u8]>) -> anyhow::Result<(Kubeconfig, tempfile::TempDir)> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("config"), bytes)?;
    Ok((read(&dir.path().join("config"))?, dir))
}

#[test]
fn what_kubectl_accepts_reads_the_same() {
    let appended = [
        "- null\n- user: {}\n",
        "- {name: old, user: {auth-provider: {name: gcp, config: null}}}\n",
        "- {name: x, user: {exec: {command: x, env: [{name: A, value: null}], interactiveMode: ''}}}\n",
        "contexts: [{name: unfinished, context: {}}]\nextensions: [{name: empty}]\npreferences:\n",
        "---\ncurrent-context: other\nkind: Other\n",
    ];
    let others = [
        format!("current-context: earlier\n{PLAIN}").into_bytes(),
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for bytes in appended.map(|tail| format!("{PLAIN}{tail}").into_bytes()).into_iter().chain(others) {
        let text = String::from_utf8_lossy(&bytes);
        let (file, _) = read_bytes(&bytes).unwrap_or_else(|error| panic!("{error}:\n{text}"));
        assert_eq!(file.current_context.as_deref(), Some("prod"), "{text}");
        assert_eq!(file.auth_infos[0].auth_info.as_ref().unwrap().username.as_deref(), Some("admin"), "{text}");
    }
}

#[test]
fn paths_start_at_the_files_folder_but_a_bare_command_does_not() {
    for (command, is_relative) in [("bin/login", true), ("/bin/login", false), ("aws", false)] {
        let exec = format!("{PLAIN}    exec: {{command: {command}, args: ['', a/b], env: [{{name: A, value: ''}}]}}\n");
        let (mut file, dir) = read_bytes(exec).unwrap();
        let exec = file.auth_infos.remove(0).auth_info.unwrap().exec.unwrap();
        let expected = if is_relative { dir.path().join(command) } else { command.into() };
        assert_eq!(exec.command.as_deref(), expected.to_str());
        assert_eq!(exec.args.unwrap(), ["", "a/b"]);
        assert_eq!(exec.env.unwrap()[0]["value"], "");
    }
}
