"""The files in deploy/, checked by the programs that read them."""

import re
import shlex

import pytest
import yaml

from tests.support import REPO, SIGNFOR, eventually, need

UNIT, ALERTS = REPO / "deploy" / "signfor.service", REPO / "deploy" / "alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}

# Each alert's series: values, one a minute, that are healthy for an hour and then are not.
TROUBLE = {
    "SignforDown": {"up{}": "1x60 0x60"},
    "SignforLinkDown": {"signfor_link_down{}": "0x30 1 0x29 1x60"},
    "SignforStoreNotWritable": {"signfor_store_writable{}": "1x30 0 1x29 0x60"},
    "SignforAgentStoppedReceiving": {'signfor_stopped_receiving{peer="qa"}': "_x60 5x61"},
    "SignforMessagesNeedAttention": {'signfor_audit_messages{reason="held"}': "0x49 1x70"},
    "SignforBacklogGrowing": {'signfor_backlog_messages{route="mailbox"}': "2000x60 2000+10x60"},
    "SignforRestarting": {"process_start_time_seconds{}": "1x50 2x9 3+1x60"},
    "SignforShortOfDescriptors": {"process_open_fds{}": "10x60 90x60", "process_max_fds{}": "100x121"},
}


@pytest.fixture
def installed(bare_rig):
    program = bare_rig.home / ".local" / "bin" / "signfor"
    program.parent.mkdir(parents=True)
    program.symlink_to(SIGNFOR)
    return bare_rig


def test_systemd_accepts_the_unit(installed):
    result = installed.run(need("systemd-analyze"), "--user", "--man=no", "verify", UNIT)
    # A key that it does not know is only a warning.
    assert (result.code, UNIT.name in result.err + result.out) == (0, False), result


def test_the_units_command_serves_stops_cleanly_and_is_not_restarted_for_a_bad_setting(installed):
    settings = dict(re.findall(r"^(\w+)=(.*)$", UNIT.read_text().replace("%h", str(installed.home)), re.M))
    command = shlex.split(settings["ExecStart"])
    broker = installed.spawn(*command, env={"SIGNFOR_LOG_LEVEL": "error"})
    eventually(lambda: installed.cli("list").code == 0)
    broker.terminate()
    assert broker.wait(30) == 0
    refused = installed.run(*command, env={"SIGNFOR_WINDOW": "soon"})
    assert str(refused.code) == settings["RestartPreventExitStatus"]


def test_promtool_accepts_the_rules(bare_rig):
    result = bare_rig.run(need("promtool"), "check", "rules", ALERTS)
    assert result.code == 0, result


@pytest.mark.parametrize("name", RULES)
def test_an_alert_is_quiet_in_health_and_fires_in_trouble(bare_rig, name):
    labels = dict(re.findall(r'(\w+)="(\w+)"', "".join(TROUBLE[name]))) | {"job": "signfor"}
    summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda m: labels[m[1]], RULES[name]["annotations"]["summary"])
    firing = {"exp_labels": labels | RULES[name]["labels"], "exp_annotations": {"summary": summary}}
    test = {
        "interval": "1m",
        "input_series": [
            {"series": series.replace("{", '{job="signfor",'), "values": values}
            for series, values in TROUBLE[name].items()
        ],
        "alert_rule_test": [
            *({"eval_time": at, "alertname": name, "exp_alerts": []} for at in ("31m", "59m")),
            {"eval_time": "120m", "alertname": name, "exp_alerts": [firing]},
        ],
    }
    path = bare_rig.root / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    result = bare_rig.run(need("promtool"), "test", "rules", path)
    assert result.code == 0, result


def test_the_broker_exports_well_formed_metrics_and_all_that_the_rules_use(rig):
    text = rig.get("/metrics").text
    result = rig.run(need("promtool"), "check", "metrics", input=text)
    assert result.code == 0, result
    used = set(re.findall(r"(?:signfor|process)_\w+", " ".join(rule["expr"] for rule in RULES.values())))
    assert used and used <= set(re.findall(r"^# TYPE (\w+)", text, re.M))
