"""The child process that runs the tasks of passes over large tables. It loads no solver."""

from svm_service.schemas import JobProgress
from svm_service.server.jobs.child import Child, main, opened_for_tasks
from svm_service.server.jobs.messages import FitRequest, Update
from svm_service.server.storage.file_store import pass_key
from svm_service.training.passes.tasks import run_task


class _TaskRunner(Child):
    def work(self, request: FitRequest) -> Update:
        assert request.task is not None
        digest, task = request.task
        self.send(Update(progress=JobProgress(stage="reading a part", fraction=0.0)))
        with self.file_store.open(pass_key(request.job_id, digest)) as file:
            asked = file.read()
        with opened_for_tasks(request, self.settings, self.file_store) as files:
            found = run_task(files, asked, task, self.limits_for(request))
        self.file_store.put(pass_key(request.job_id, digest, task), found)
        return Update(output="task done")


if __name__ == "__main__":
    main(_TaskRunner)
