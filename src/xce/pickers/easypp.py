"""`builtin_easypp`: EASY++, of Tsafrir, Etsion and Feitelson. It needs no more than a plugin has."""

from msgspec import msgpack

from xce.core.model.specs import JobState
from xce.core.picker import Context, JobView
from xce.pickers.keyed import KeyPicker


class EasyPlusPlus(KeyPicker):
    def init(self, context: Context) -> None:
        self.context = context
        self.runs: dict[str, list[int]] = {}  # each user's last two run times

    def estimate(self, job: JobView) -> int:
        runs = self.runs.get(job.user, [])
        return sum(runs) // 2 if len(runs) == 2 else job.limit_ns

    def backfill_key(self, job: JobView) -> int:
        return job.estimate_ns

    def on_job_end(self, job: JobView, state: JobState) -> None:
        if job.started:
            self.runs[job.user] = [*self.runs.get(job.user, [])[-1:], self.context.now_ns - job.start_ns]

    def save_state(self) -> bytes:
        return msgpack.encode(self.runs)

    def restore_state(self, data: bytes) -> None:
        self.runs = msgpack.decode(data)
