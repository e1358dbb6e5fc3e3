# A `.replay` file is a stream of `ReplayEntry` messages, so this prints one:
#
#     capnp decode replay.capnp ReplayEntry < FILE.replay
#
# Every release opens every older recording: fields are only ever added, and `Seal` never changes.

@0xe3b5c2d94a7f1068;

using Core = import "core.capnp";

struct ReplayEntry {
  union {
    seal @0 :Seal;
    header @1 :ReplayHeader;
    snapshot @2 :SnapshotEntry;
    event @3 :ReplayEvent;
    session @4 :ReplaySession;
    end @5 :Void;  # the recording was stopped in good order
  }
}

# Ends a run of entries. It is always a message of 80 bytes, whose last 48 are these fields.
struct Seal {
  magic @0 :UInt64;           # the bytes FF 'X' 'C' 'E' 's' 'e' 'a' 8C
  offset @1 :UInt64;          # of this message in the file
  snapshotOffset @2 :UInt64;  # of the latest snapshot's run; 0 before the first
  sessions @3 :UInt64;        # begun in this file so far
  nowNs @4 :Int64;            # of the last of them
  runChecksum @5 :UInt32;     # CRC-32 of everything between the previous seal and this one
  sealChecksum @6 :UInt32;    # CRC-32 of this message's first 76 bytes
}

# The first run is the header alone, and the second is a snapshot.
struct ReplayHeader {
  formatVersion @0 :UInt32;
  productVersion @1 :Text;
  source @2 :Text;
  pickers @3 :List(Picker);

  struct Picker {
    key @0 :Text;    # its name
    value @1 :Text;  # a hash of a plugin's source; empty for a built-in one
  }
}

# A snapshot is a run of its own. Entries after the run's first hold only further jobs and running jobs.
struct SnapshotEntry {
  data @0 :Core.SnapshotData;
  resync @1 :Bool;  # the scheduler started afresh from the controller, so replay must load it
}

# Begins sessions, one for each time. Their events are joined in one batch.
struct ReplayEvent {
  nowNs @0 :List(Int64);
  eventCounts @1 :List(UInt32);  # a column, as in core.capnp
  events @2 :Core.EventBatch;
}

# The outcome of the sessions that the last `ReplayEvent` began. A scheduler that is killed or hangs
# leaves a `ReplayEvent` of one session without it.
struct ReplaySession {
  decisionCounts @0 :List(UInt32);
  decisions @1 :Core.DecisionBatch;
  summary @2 :SessionSummary;
  unfinished @3 :Bool;  # the last session never ended; its decisions are those made until then
}

# Columns. Measured live, absent from a simulation, and never compared.
struct SessionSummary {
  durationNs @0 :List(Int64);
  responseNs @1 :List(Int64);
}
