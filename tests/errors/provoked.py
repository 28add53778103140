"""A plugin that fails a whole run unless every error and warning was really given, here or by a service."""

import re

import pytest

from svm_service.errors.codes import Errors, LocalErrors, _ErrorCode
from svm_service.errors.warnings import Warnings

PROVOKED = set()


def note_codes(content):
    """Those in a reply or a log of another process."""
    PROVOKED.update(code.decode() for code in re.findall(rb'"code": ?"(\w+)"', content))


def note_reply(reply):
    note_codes(reply.headers.get("x-warnings", "").encode())
    if "json" in reply.headers.get("content-type", ""):
        note_codes(reply.read())


def pytest_configure():
    for kind in (_ErrorCode, Warnings):

        def noted(code, *arguments, make=kind.__call__, **keywords):
            PROVOKED.add(code.name)
            return make(code, *arguments, **keywords)

        kind.__call__ = noted


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    PROVOKED.update(getattr(node, "workeroutput", {}).get("codes", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["codes"] = sorted(PROVOKED)
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    is_narrowed = config.args_source != config.ArgsSource.TESTPATHS or config.option.keyword or config.option.lf
    if is_narrowed or config.option.collectonly or session.exitstatus or any(map(lacks_a_program, skips(reporter))):
        return
    if never := [code.name for code in (*Errors, *LocalErrors, *Warnings) if code.name not in PROVOKED]:
        reporter.write_line(f"\nNo test provoked these codes: {', '.join(never)}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def skips(reporter):
    return [str(report.longrepr) for report in reporter.stats.get("skipped", ())]


def lacks_a_program(reason):
    return "is not installed" in reason
