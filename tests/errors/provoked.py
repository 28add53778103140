"""A plugin that fails a whole run unless every error and warning was really given, here or by a service."""

import re

import httpx
import pytest

from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors, LocalErrors
from svm_service.errors.warnings import Warnings

PROVOKED = set()


def note_codes(content):
    """Those in a reply or a log of another process."""
    PROVOKED.update(code.decode() for code in re.findall(rb'"code": ?"(\w+)"', content))


def pytest_configure():
    make_error, make_warning, send = ServiceError.__init__, Warnings.__call__, httpx.Client.send

    def noted_error(error, code, *arguments, **keywords):
        PROVOKED.add(code)
        make_error(error, code, *arguments, **keywords)

    def noted_warning(code, *arguments, **keywords):
        PROVOKED.add(code.name)
        return make_warning(code, *arguments, **keywords)

    def noted_reply(client, request, **keywords):
        reply = send(client, request, **keywords)
        note_codes(reply.headers.get("x-warnings", "").encode())
        if "json" in reply.headers.get("content-type", "") and not keywords.get("stream"):
            note_codes(reply.content)
        return reply

    ServiceError.__init__, Warnings.__call__, httpx.Client.send = noted_error, noted_warning, noted_reply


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
    is_narrowed = is_narrowed or config.option.markexpr == "slow"
    if is_narrowed or config.option.collectonly or session.exitstatus or any(map(lacks_a_program, skips(reporter))):
        return
    if never := [code.name for code in (*Errors, *LocalErrors, *Warnings) if code.name not in PROVOKED]:
        reporter.write_line(f"\nNo test provoked these codes: {', '.join(never)}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def skips(reporter):
    return [str(report.longrepr) for report in reporter.stats.get("skipped", ())]


def lacks_a_program(reason):
    return "is not installed" in reason
