"""A picker written on the bare hooks: each session draws the waiting jobs by lot."""

from xce.pickers import Context, Job, JobState, Picker, picker


@picker("lottery")
class Lottery(Picker):
    def init(self, context: Context) -> None:
        self.context = context
        self.waiting: dict[int, Job] = {}
        self.undrawn: list[Job] = []

    def on_job_push(self, job: Job) -> None:
        if not job.running:
            self.waiting[job.id] = job

    def on_job_state_change(self, job: Job, state: JobState) -> None:
        self.waiting.pop(job.id, None)

    def begin_session(self) -> None:
        self.undrawn = list(self.waiting.values())

    def next_job(self) -> Job | None:
        return self.undrawn.pop(self.context.random_below(len(self.undrawn))) if self.undrawn else None

    def on_dispatch(self, job: Job) -> None:
        del self.waiting[job.id]
