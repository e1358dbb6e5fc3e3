"""Slurm's two passes for the naive loop: every tested job is booked at once, from scratch."""

from collections import Counter

from tests.core.naive_policy import INFINITY, SECOND, TIMED, covers


class NaiveSlurm:
    def begin_passes(self):
        terms = self.config.slurm
        self.kept, self.plan, self.tested, self.stopped = set(), [], [], set()
        if self.last_pass and not self.pass_owed:
            self.last_pass = max(self.last_pass, self.now + SECOND - terms.interval_ns)
        self.backfilling = terms.interval_ns and self.now >= self.last_pass + terms.interval_ns
        self.last_pass = self.now if self.backfilling else self.last_pass

    def tests(self, spec):
        terms, queue = self.config.slurm, self.queue(spec)
        own = [other for other in self.tested if other.user == spec.user]
        depths = [
            (terms.max_job_test, self.tested),
            (terms.max_job_user, own),
            (terms.max_job_part, [other for other in self.tested if self.queue(other) is queue]),
            (terms.max_job_user_part, [other for other in own if self.queue(other) is queue]),
            (terms.max_job_assoc, [other for other in own if self.project(other) == self.project(spec)]),
        ]
        tasks = [other for other in self.blocked if other in self.tested and other.array_id == spec.array_id]
        depths.append((terms.max_job_array_resv * (spec.array_id > 0), tasks))
        return self.backfilling and not any(0 < most <= len(jobs) for most, jobs in depths)

    def slurm_stop(self, spec):
        """Count a job that only limits on resources stop, and that could run once others have ended."""
        least = self.least(spec)
        ever = all(
            least[resource] <= most * (1000 if resource == "gpus" else 1)
            for (*_, name), most in self.limits(spec).items()
            for resource in [TIMED.get(name, name)]
        )
        if ever and self.allowed(spec, Counter(jobs=1)) and spec.array_id not in self.stopped:
            self.tested += [spec] * bool(self.tests(spec))
            self.stopped |= {spec.array_id} - {0}

    def crossing(self, spec, time, hosts):
        """Return (end, hosts) of what is reserved of these hosts while a job that started then would run."""
        until = self.until(spec, time)
        found = [(end, held) for start, end, held in self.plan if end > time and start <= until]
        for each in self.binding(spec):
            turns = [end for start, end in self.turns(each) if start < until and time < end]
            found += [(end, set(each.hosts or self.hosts)) for end in turns[:1]]
        return [(end, held & hosts) for end, held in found if held & hosts]

    def slurm_victim_order(self, hold):
        priority = (self.qos if self.rule() == "qos" else self.queue)(hold.spec).priority
        return (0, -hold.spec.id) if hold.preempted_by else (1, priority, hold.held["hosts"], hold.spec.id)

    def slurm_barred(self, spec):
        if spec not in self.tested:
            return self.kept
        return set().union(*(held for _, held in self.crossing(spec, self.now, set(self.hosts))))

    def considered(self, spec):
        """Return the hosts that are large enough, whatever their GPUs."""
        least = self.use(spec, min(self.sizes(spec) or [self.unit(spec)]))
        return [
            host
            for host in self.selected(spec)
            if all(self.total(host)[name] >= least.get(name, 0) for name in ("slots", "mem"))
        ]

    def slurm_block(self, spec):
        shared = self.use(spec, spec.slots, shared=True)
        if any(self.free("", self.now)[name] < amount for name, amount in shared.items()):
            return
        if self.place(spec, self.now, empty=True, reserved=True):
            self.kept |= set(self.queue(spec).hosts or self.hosts)
        time, terms, usable = self.now, self.config.slurm, set(self.considered(spec))
        while spec in self.tested and time <= self.now + terms.window_ns:
            crossed = self.crossing(spec, time, usable)
            later = min((end for end, _ in crossed), default=INFINITY)
            start, hosts = self.will_run(spec, usable.difference(*(held for _, held in crossed)))
            if start > min(later, self.now + terms.window_ns):
                time = later
            elif start > time and self.crossing(spec, start, hosts):
                time = start
            else:
                start, step = max(start, time), terms.resolution_ns
                self.plan.append((start // step * step, self.until(spec, start) // step * step, hosts))
                return

    def will_run(self, spec, allowed):
        holds = sorted(self.holds.values(), key=lambda hold: (hold.end, hold.spec.id))
        gone = [hold for hold in holds if not hold.claim and self.may_preempt(spec, hold)]
        left = [hold for hold in holds if not any(hold is victim for victim in gone)]
        time, base, batch = self.now, 0, 30 * SECOND
        while not (
            sizes := self.neighbours(spec, {host: [self.free(host, self.now, gone)] for host in allowed})
        ):
            if not any(allowed & set(hold.uses) for hold in left):
                return INFINITY, set()
            while left:
                gone.append(hold := left.pop(0))
                if allowed & set(hold.uses):
                    time = max(hold.end, self.now + 1)
                    base = base or time + batch - time % batch
                    if left and left[0].end > base + batch:
                        break
            batch *= 2
            while left and left[0].end > base + batch:
                batch *= 2
        return time, set(sizes)

    def neighbours(self, spec, offered):
        """Return how many slots it takes of each host, as `spread` does."""
        resreq, sizes, names = self.resreq(spec), self.sizes(spec), sorted(self.hosts)
        unit = self.unit(spec)
        parts = sizes or range(unit, spec.slots - (resreq.span_count - 1) * unit * resreq.uneven + 1, unit)
        usable, room, runs = Counter(), Counter(), []
        for host in sorted(offered):
            fitting = [size for size in parts if self.take(spec, host, size, offered[host])]
            if fitting:
                free = offered[host][0]
                usable[host] = max(fitting)
                room[host] = max(n for n in range(1, free["slots"] + 1) if covers(free, self.use(spec, n)))
                per_slot = any(usage.per_slot and usage.name == "mem" for usage in resreq.rusage)
                if sizes and self.least(spec)["gpus"]:
                    room[host] = usable[host]
                elif sizes and per_slot:
                    room[host] -= room[host] % min(sizes)
                before = names[names.index(host) - 1]
                if not (
                    runs and runs[-1][-1] == before and self.hosts[before].weight == self.hosts[host].weight
                ):
                    runs.append([])
                runs[-1].append(host)
        order, spread = [], self.spread_unevenly if resreq.uneven else self.spread
        while runs:
            if resreq.uneven:
                kept = sorted(map(usable.get, order), reverse=True)[: resreq.span_count]
                slots, hosts = max(spec.slots - sum(kept), 1), resreq.span_count - len(kept)
            else:
                taken = self.spread(spec, {host: offered[host] for host in order})
                slots, hosts = spec.slots - sum(taken.values()), len(sizes or ()) - len(taken)

            def misfit(run, slots=slots, hosts=hosts):
                enough = sum(map(usable.get, run)) >= slots and len(run) >= hosts
                return self.hosts[run[0]].weight, not enough, sum(map(room.get, run)) * (1 if enough else -1)

            runs.remove(run := min(runs, key=misfit))
            order += sorted([host for host in run if usable[host] >= slots and hosts <= 1], key=room.get)[:1]
            order += [host for host in run if host not in order]
        found = spread(spec, {host: offered[host] for host in order})
        return found if sum(found.values()) == spec.slots else {}
