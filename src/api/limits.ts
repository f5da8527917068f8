export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

/** docs/reference/limits.md lists these for users, and a test compares the two. */
export const LIMITS = {
  bodyBytes: 4 * MiB,
  jsonDepth: 16,
  /** Each wrong one costs validation far more memory than it took to send. */
  jsonValues: 100_000,
  nameLength: 63,
  clientIdLength: 200,
  pathBytes: 4095,
  /** Linux refuses a longer argument or variable. */
  argumentBytes: 128 * KiB - 1,
  arguments: 50_000,
  variables: 1000,
  /** For all the variables of a box, or of a command. Linux gives arguments and variables 2 MiB together. */
  environmentBytes: 512 * KiB,
  pageSize: 1000,
  /** A page of large items ends early, once their stored text reaches this. */
  pageBytes: 32 * MiB,
  /** The end of the output that a buffered command returns. */
  bufferedOutputBytes: 8 * MiB,
  /** The end of each command's output that its box keeps for replay. */
  spoolBytes: 32 * MiB,
  /** The end of each command's output that the server keeps once it has exited. */
  tailBytes: 256 * KiB,
  hostRules: 256,
  volumes: 1000,
  volumesPerBox: 16,
  volumePathBytes: 1024,
  networksPerBox: 16,
  secretsPerBox: 100,
  secretBytes: 64 * KiB,
  /** Open at once, from one box through the proxy. */
  connections: 512,
  /** The distinct entries that a box's egress log keeps. */
  egressEntries: 1000,
  ticketSeconds: 24 * 3600,
  /** Of a box's use of CPU, memory and disk. */
  samples: 360,
  addedHeaderBytes: 32 * KiB,
  labels: 100,
  /** For all the labels of a box, or all the attributes that a file is written with. */
  labelBytes: 32 * KiB,
  /** Open at once, on the folders of one box. */
  watches: 32,
  runningExecs: 256,
  /** The interpreters of one box. */
  contexts: 32,
  codeBytes: 2 * MiB,
  /** The output and results of one run of code, as JSON. */
  codeResultBytes: 16 * MiB,
  /** For each side of a desktop's screen. */
  minScreenPixels: 320,
  screenPixels: 3840,
  typedBytes: 8 * KiB,
  /** On each page that shows a desktop. Every viewer has a VNC server of its own. */
  screenViewers: 8,
  recipePackages: 200,
  processes: 1024,
  forks: 100,
  /** That wait for a place under one org's quota, and how long each may. */
  waitingCreates: 1000,
  quotaWaitSeconds: 24 * 3600,
  eventHooks: 10,
  /** The distinct refusals of one box that become events in an hour. */
  refusalEvents: 100,
  /** Of one box, beside its automatic ones. */
  checkpoints: 100,
  automaticCheckpoints: 20,
  checkpointNoteBytes: 200,
  /** How long a start waits for its ready line, unless it is told otherwise, and at most. */
  readySeconds: 60,
  maxReadySeconds: 30 * 60,
  /** How long a service has to end by itself. */
  stopGraceSeconds: 10,
  /** Kept started by the pins of one org's environments, in all. */
  pinnedBoxes: 100,
  /** For one call of fallocate(2), in a box that shares the host's disk. */
  fallocateBytes: 16 * MiB,
  cpus: 1024,
  minDiskBytes: 8 * MiB,
  minMemoryBytes: 32 * MiB,
  skillBytes: 128 * MiB,
  skillFiles: 20_000,
  /** In a base, which a box's changes are compared with. Those that git ignores do not count. */
  baseFiles: 200_000,
  /** The contents that a base keeps of an upload, and again of what has changed since. Of the rest it keeps hashes. */
  baseBytes: 512 * MiB,
  /** A larger file is compared and replaced whole. */
  mergedFileBytes: 8 * MiB,
  /** For one patch, one apply, or the commits that come with it. */
  changedBytes: 4 * GiB,
  pathsAtOnce: 1000,
  planBytes: 128 * MiB,
  ignoreRuleBytes: MiB,
  /** A repo or archive that skills are taken from, unpacked. */
  sourceBytes: GiB,
  dependencyBytes: 8 * GiB,
  /** The largest input or output that is checked against a schema. */
  checkedBytes: 64 * MiB,
  pipelineSteps: 50,
  /** For a devcontainer.json and a .dockerignore too. */
  dockerfileBytes: 256 * KiB,
  buildSteps: 1000,
  contextFiles: 500_000,
  /** In the pax header of one entry of a layer or an archive. */
  paxRecords: 20_000,
  /** How long a build may take, unless it asks for longer. */
  buildSeconds: 2 * 3600,
  maxBuildSeconds: 24 * 3600,
  /** In one org, as are `cachedSteps`. */
  runningBuilds: 256,
  cachedSteps: 10_000,
  stepLogBytes: 2 * MiB,
  buildLogBytes: 16 * MiB,
  taskBytes: 256 * KiB,
  /** Tasks that may wait their turn in one terminal. */
  queuedTasks: 100,
  scrollbackLines: 10_000,
  /** What a hook reports, which holds an agent's answer. */
  reportBytes: MiB,
  /** In one workspace. */
  cronjobs: 100,
  /** One year. */
  durationSeconds: 365 * 24 * 3600,
} as const;

/** How long a client keeps trying to resume a broken stream, and so how long output is held back for it. */
export const RECONNECT_MS = 60_000;

/** Node and Bun fire a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;
