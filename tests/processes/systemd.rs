//! The settings of the systemd units that the manual relies on. `tests/containers` boots the units.

const SERVER_UNIT: &str = include_str!("../../deploy/systemd/modelkin-server.service");
const DAEMON_UNIT: &str = include_str!("../../deploy/systemd/modelkin-daemon.service");
const MANUAL: &str = include_str!("../../docs/operators.md");

fn get_setting<'a>(unit: &'a str, key: &str) -> Option<&'a str> {
    unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
}

#[test]
fn each_unit_runs_a_documented_command_and_reads_a_documented_optional_environment_file() {
    for unit in [SERVER_UNIT, DAEMON_UNIT] {
        let path = get_setting(unit, "EnvironmentFile").unwrap().strip_prefix('-').unwrap();
        for expected in [path, get_setting(unit, "ExecStart").unwrap()] {
            assert!(MANUAL.contains(&format!("`{expected}`")), "the manual lacks {expected}");
        }
    }
}

#[test]
fn the_daemon_unit_exposes_gpus_and_the_documented_virtual_environment() {
    for key in ["PrivateDevices", "DevicePolicy", "DeviceAllow"] {
        assert_eq!(get_setting(DAEMON_UNIT, key), None);
    }
    let search_path = get_setting(DAEMON_UNIT, "Environment=PATH").unwrap();
    let environment_directory = search_path.split_once("/bin:").unwrap().0;
    assert!(MANUAL.contains(&format!("`{environment_directory}`")));
}
