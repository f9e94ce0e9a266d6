"""Every key that Slurm's parser knows, by the kind of line that it may stand on.

The facts are those of the parser's option tables at the last tag of each release from 22.05 to 26.05.
"""

from typing import NamedTuple

from ....module_utils.slurm.release import OLDEST, Release


class Key(NamedTuple):
    name: str
    kind: str
    since: Release
    # From this release Slurm logs a complaint and starts.
    defunct: Release | None
    # From this release Slurm refuses the key.
    removed: Release | None


def _keys(
    kind: str, names: str, since: Release = OLDEST, defunct: Release | None = None, removed: Release | None = None
) -> dict[str, Key]:
    return {name.lower(): Key(name, kind, since, defunct, removed) for name in names.split()}


# A file's name stands for the keys that begin its lines; a key in lower case for those that follow that key.
# "gres" is what follows Name or NodeName in gres.conf.
KEYS: dict[str, dict[str, Key]] = {
    "slurm.conf": {
        **_keys("boolean", "AllowSpecResourcesUsage DisableRootJobs PriorityFavorSmall TrackWCKey UsePAM"),
        **_keys(
            "text",
            """
            AccountingStorageBackupHost AccountingStorageEnforce AccountingStorageExternalHost AccountingStorageHost
            AccountingStorageParameters AccountingStoragePass AccountingStorageTRES AccountingStorageType
            AccountingStoreFlags AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInfinibandType
            AcctGatherInterconnectType AcctGatherProfileType AuthAltParameters AuthAltTypes AuthInfo AuthType
            BackupAddr BackupController BcastExclude BcastParameters BurstBufferParameters BurstBufferType
            CliFilterPlugins ClusterName CommunicationParameters ControlAddr ControlMachine CpuFreqDef
            CpuFreqGovernors CredType CryptoType DebugFlags DependencyParameters DownNodes EnforcePartLimits Epilog
            EpilogSlurmctld FederationParameters GpuFreqDef GresTypes HealthCheckNodeState HealthCheckProgram
            InteractiveStepOptions JobAcctGatherFrequency JobAcctGatherParams JobAcctGatherType JobCompHost JobCompLoc
            JobCompParams JobCompPass JobCompType JobCompUser JobContainerType JobSubmitPlugins LaunchParameters
            LaunchType Licenses LogTimeFormat MailDomain MailProg MCSParameters MCSPlugin MpiDefault MpiParams
            NodeFeaturesPlugins NodeName NodeSet PartitionName PluginDir PlugStackConfig PreemptExemptTime PreemptMode
            PreemptType PrEpParameters PrEpPlugins PriorityCalcPeriod PriorityDecayHalfLife PriorityFlags
            PriorityMaxAge PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin PriorityType
            PriorityUsageResetPeriod PriorityWeightTRES PrivateData ProctrackType Prolog PrologFlags PrologSlurmctld
            PropagateResourceLimits PropagateResourceLimitsExcept RebootProgram ReconfigFlags RequeueExit
            RequeueExitHold ResumeFailProgram ResumeProgram ResvEpilog ResvProlog RoutePlugin SbcastParameters
            SchedulerParameters SchedulerType ScronParameters SelectType SelectTypeParameters SlurmctldAddr
            SlurmctldDebug SlurmctldHost SlurmctldLogFile SlurmctldParameters SlurmctldPidFile SlurmctldPort
            SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug SlurmdDebug SlurmdLogFile
            SlurmdParameters SlurmdPidFile SlurmdSpoolDir SlurmdSyslogDebug SlurmdUser SlurmSchedLogFile SlurmUser
            SrunEpilog SrunPortRange SrunProlog StateSaveLocation SuspendExcNodes SuspendExcParts SuspendProgram
            SuspendTime SwitchParameters SwitchType TaskEpilog TaskPlugin TaskPluginParam TaskProlog TmpFS
            TopologyParam TopologyPlugin UnkillableStepProgram X11Parameters
            """,
        ),
        **_keys(
            "uint16",
            """
            AccountingStoragePort AcctGatherNodeFreq BatchStartTimeout CompleteWait EioTimeout
            FairShareDampeningFactor FastSchedule GroupUpdateForce GroupUpdateTime HealthCheckInterval InactiveLimit
            JobFileAppend JobRequeue KillOnBadExit KillWait MaxTasksPerNode MessageTimeout OverTimeLimit
            PrologEpilogTimeout PropagatePrioProcess ResumeRate ResumeTimeout ResvOverRun ReturnToService
            SchedulerTimeSlice SlurmctldTimeout SlurmdTimeout SlurmSchedLogLevel SuspendRate SuspendTimeout TCPTimeout
            TreeWidth UnkillableStepTimeout VSizeFactor WaitTime
            """,
        ),
        **_keys(
            "uint32",
            """
            EpilogMsgTime FirstJobId JobCompPort KeepAliveTime MaxArraySize MaxDBDMsgs MaxJobCount MaxJobId
            MaxNodeCount MaxStepCount MinJobAge PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare
            PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS SlurmdPort
            """,
        ),
        **_keys("uint64", "DefCPUPerGPU DefMemPerCPU DefMemPerGPU DefMemPerNode MaxMemPerCPU MaxMemPerNode"),
        **_keys(
            "text", "ExtSensorsType JobCredentialPrivateKey JobCredentialPublicCertificate", defunct=Release(23, 11)
        ),
        **_keys("uint16", "ExtSensorsFreq", defunct=Release(23, 11)),
        **_keys("text", "CoreSpecPlugin PowerParameters PowerPlugin", defunct=Release(24, 5)),
        **_keys("uint16", "GetEnvTimeout", defunct=Release(25, 5)),
        **_keys("text", "AccountingStorageUser", defunct=Release(25, 11)),
        **_keys("text", "SlurmctldPlugstack", removed=Release(23, 2)),
        **_keys("text", "SchedulerAuth", defunct=Release(22, 5), removed=Release(24, 5)),
        **_keys("text", "FrontendName", removed=Release(25, 5)),
        **_keys("text", "PreemptParameters SuspendExcStates", since=Release(23, 2)),
        **_keys("uint32", "MaxBatchRequeue", since=Release(23, 2)),
        **_keys("text", "HashPlugin TLSParameters TLSType", since=Release(24, 5)),
        **_keys("text", "CertmgrParameters CertmgrType DataParserParameters", since=Release(24, 11)),
        **_keys("text", "CertgenParameters CertgenType", since=Release(25, 5)),
        **_keys("uint16", "EpilogTimeout PrologTimeout", since=Release(25, 5)),
        **_keys(
            "text",
            "CliFilterParameters HttpParserType JobCompPassScript MetricsType NamespaceType UrlParserType",
            since=Release(25, 11),
        ),
        **_keys(
            "text",
            """
            LicenseParameters MetricsAuthUsers MetricsParameters PowerAction SlurmctldHttpAuthParameters
            SlurmdHttpAuthParameters
            """,
            since=Release(26, 5),
        ),
        **_keys("uint16", "HealthCheckTimeout", since=Release(26, 5)),
    },
    "nodename": {
        **_keys(
            "text",
            """
            BcastAddr CpuBind CPUSpecList Feature Features Gres NodeAddr NodeHostname Port Reason State TRESWeights
            """,
        ),
        **_keys("uint16", "Boards CoreSpecCount CoresPerSocket CPUs Procs Sockets SocketsPerBoard ThreadsPerCore"),
        **_keys("uint32", "TmpDisk Weight"),
        **_keys("uint64", "MemSpecLimit RealMemory"),
        **_keys("uint16", "RestrictedCoresPerGPU", since=Release(24, 5)),
        **_keys("text", "Topology", since=Release(25, 5)),
        **_keys("text", "GresConf Parameters", since=Release(25, 11)),
        **_keys("text", "SuspendTime", since=Release(26, 5)),
    },
    "partitionname": {
        **_keys("boolean", "Default DisableRootJobs ExclusiveUser Hidden LLN ReqResv RootOnly"),
        **_keys(
            "text",
            """
            AllocNodes AllowAccounts AllowGroups AllowQos Alternate CpuBind DefaultTime DenyAccounts DenyQos MaxTime
            Nodes OverSubscribe OverTimeLimit PreemptMode QOS SelectTypeParameters Shared State SuspendTime
            TRESBillingWeights
            """,
        ),
        **_keys("uint16", "Priority PriorityJobFactor PriorityTier ResumeTimeout SuspendTimeout"),
        **_keys("uint32", "GraceTime MaxCPUsPerNode MaxNodes MinNodes"),
        **_keys("uint64", "DefCPUPerGPU DefMemPerCPU DefMemPerGPU DefMemPerNode MaxMemPerCPU MaxMemPerNode"),
        **_keys("boolean", "PowerDownOnIdle", since=Release(23, 2)),
        **_keys("uint32", "MaxCPUsPerSocket", since=Release(23, 2)),
        **_keys("boolean", "ExclusiveTopo", since=Release(24, 5)),
        **_keys("text", "Topology", since=Release(25, 5)),
        **_keys("text", "Exclusive", since=Release(26, 5)),
    },
    "nodeset": _keys("text", "Feature Nodes"),
    "downnodes": _keys("text", "Reason State"),
    "frontendname": {
        **_keys("text", "AllowGroups AllowUsers DenyGroups DenyUsers FrontendAddr Reason State"),
        **_keys("uint16", "Port"),
    },
    "poweraction": _keys("text", "Location Program"),
    "gres.conf": _keys("text", "AutoDetect Name NodeName"),
    "gres": _keys("text", "AutoDetect Cores Count CPUs File Files Flags Link Links MultipleFiles Name Type"),
    # What begins a line of topology.conf depends on the plugin that reads it.
    "topology/tree": _keys("text", "SwitchName"),
    "switchname": {
        **_keys("text", "Nodes Switches"),
        **_keys("uint32", "LinkSpeed"),
    },
    "topology/block": {
        **_keys("text", "BlockName"),
        **_keys("text", "BlockLevels", removed=Release(24, 5)),
        **_keys("text", "BlockSizes", since=Release(24, 5)),
    },
    "blockname": _keys("text", "Nodes"),
    "cgroup.conf": {
        **_keys(
            "boolean",
            """
            ConstrainCores ConstrainDevices ConstrainRAMSpace ConstrainSwapSpace IgnoreSystemd IgnoreSystemdOnFailure
            MemoryLimitEnforcement
            """,
        ),
        **_keys("float", "AllowedRAMSpace AllowedSwapSpace MaxRAMPercent MaxSwapPercent MemoryLimitThreshold"),
        **_keys("text", "CgroupMountpoint CgroupPlugin"),
        **_keys("uint64", "MemorySwappiness MinRAMSpace"),
        **_keys("text", "AllowedDevicesFile", defunct=Release(22, 5)),
        **_keys("boolean", "CgroupAutomount", defunct=Release(23, 11)),
        **_keys("boolean", "ConstrainKmemSpace", defunct=Release(23, 2), removed=Release(23, 11)),
        **_keys("float", "AllowedKmemSpace MaxKmemPercent", defunct=Release(23, 2), removed=Release(23, 11)),
        **_keys("uint64", "MinKmemSpace", defunct=Release(23, 2), removed=Release(23, 11)),
        **_keys("boolean", "EnableControllers", since=Release(23, 2)),
        **_keys("boolean", "RootOwnedCgroups", since=Release(23, 2), removed=Release(23, 11)),
        **_keys("boolean", "SignalChildrenProcesses", since=Release(23, 11)),
        **_keys("uint64", "SystemdTimeout", since=Release(24, 5)),
        **_keys("text", "EnableExtraControllers", since=Release(25, 5)),
        **_keys("text", "CgroupSlice", since=Release(25, 11)),
        **_keys("boolean", "CgroupJobIdPaths", since=Release(26, 5)),
    },
}

# Keys of older releases that stop every supported one, with what to do.
RETIRED = {
    "accountingstorageloc": "Remove it. The database's name is StorageLoc in slurmdbd.conf.",
    "accountingstorejobcomment": "Write AccountingStoreFlags=job_comment instead.",
    "sallocdefaultcommand": "Write LaunchParameters=use_interactive_step instead.",
    "cgroupreleaseagentdir": "Remove it.",
    "taskaffinity": "Remove it, and write TaskPlugin=task/cgroup,task/affinity in slurm.conf.",
    **dict.fromkeys(
        ("cachegroups", "checkpointtype", "jobcheckpointdir", "memlimitenforce", "schedulerport"), "Remove it."
    ),
}
