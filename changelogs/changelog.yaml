---
ancestor: null
releases:
  0.1.0:
    changes:
      release_summary: The first release.
    release_date: '2027-01-02'
  0.2.0:
    changes:
      breaking_changes:
      - Installing - A Galaxy install needs charset-normalizer for the playbooks that run jobs. Run ``pip install
        -r meta/requirements.txt`` in the installed collection. Provisioning needs nothing new.
      - Flags - ``-p`` is the partition everywhere, so ``experiment run -p TEXT`` is refused. Write ``--purpose
        TEXT``. For ``pipeline start -n``, write ``--namespace``.
      - 'Flags - An option that changes what a job gets is `honoured or refused <docs/backends/README.md>`__, also
        in an ``#SBATCH`` line. These used to warn and now fail: ``--gpus TYPE:N`` and the options of output claims
        on Argo; ``--exclusive``, ``--constraint``, ``--nodelist``, ``--exclude``, ``--selector`` and ``--memory``
        where a backend cannot give them; and ``--sbatch``, ``--srun``, ``--qsub`` and ``--docker`` on other backends.
        Leave the option out, or choose a backend that the message names.'
      - Flags - ``nccl run`` and ``nccl build`` read ``--memory`` as ``submit`` does. Give a unit to a number of
        64 or less.
      - Running the playbooks - ``site.yml`` takes ``packer_build`` only as an extra variable, and stops if the
        inventory sets it. Pass ``-e packer_build=true``, or run the playbook ``gpuyard.cluster.image``.
      - Running the playbooks - The role ``pipeline`` refuses to submit to Grid Engine as root. Set ``gpuyard_pipeline_user``.
      - Running the playbooks - A run that `takes something away <docs/admin/changes.md#taking-away-needs-a-yes>`__,
        such as a node, a user or a feature, stops unless you pass ``-e gpuyard_confirm=true``. Add that to scripts
        that remove things on purpose.
      - Running the playbooks - A variable that is a near miss of one of gpuyard's is an error. Correct it, or rename
        it if it is your own.
      - Running the playbooks - If you copied ``inventories/everything``, delete ``| default(none)`` from the alerts'
        URLs, and the line that you do not use.
      - 'Running the playbooks - Where a user has ``ssh_keys``, the SSH guard is on by default. The first run asks
        for a yes; to go without the guard, set ``gpuyard_ssh_guard: false``. A node that is guarded already is
        tried once with a user''s login, and loses the guard if that fails.'
      - Running the playbooks - The exporters answer only the cluster's hosts. Name your Prometheus in ``gpuyard_metrics_allow``.
      - Running the playbooks - ``slurm_job_scratch`` on a file system that is not known to be local is refused.
        Move it, and remove ``/etc/tmpfiles.d/gpuyard-scratch.conf`` from the nodes before any of them reboots.
      - Running the playbooks - Whoever uses AMD GPUs outside a job needs the group ``render``.
      - Running the playbooks - A clone's ``ansible.cfg`` turns on `a shorter output <docs/admin/changes.md#reading-a-run>`__.
        For a script that reads Ansible's own, set ``ANSIBLE_STDOUT_CALLBACK=default``.
      - Running the playbooks - A takeover keeps what it used to drop. Set a key to ``null`` to drop it, and list
        in ``slurm_partitions`` those that are to stay.
      - Running the playbooks - Every script that slurm.conf names has to exist and be executable where Slurm runs
        it. With ``topology/tree``, every node of a partition has to be on a switch, so add a new node to topology.conf
        in the same run.
      - 'Running the playbooks - A ``HealthCheckProgram`` in ``slurm_conf_extra`` now runs beside gpuyard''s. To
        have only yours, also set ``slurm_health_check_interval: 0``.'
      - Running the playbooks - ``slurm_packages`` no longer changes the version of an installed Slurm, and a host
        with two releases is refused. Upgrade Slurm yourself first. The same holds where a part is missing and the
        package server has only a later update.
      - Running the playbooks - With ``gpuyard_driver``, a host whose module is prebuilt, or that lacks the kernel
        headers' metapackage, has its `kernel held <docs/admin/drivers.md>`__. Unset the variable on EL8, EL10 and
        Ubuntu 26.04. Unsetting it releases the holds that this release sets; release earlier ones by hand.
      - Holds, the proof and the health check - Run ``site.yml`` on all hosts. Serving nodes stay in service and
        are tested as their GPUs come free. The run fails if no node could pass, as on a cluster that is full, or one
        with a shared home and only one free node. Run it again later.
      - Holds, the proof and the health check - On nodes with AMD cards, set ``gpuyard_load_test_image``. Without
        it their load test cannot run, and they have no pass.
      - Holds, the proof and the health check - The proof's jobs belong to the new system user ``gpuyard-proof``
        (uid 64039), not to ``nobody``. If you let ``nobody`` into partitions or accounts by hand, do that for ``gpuyard-proof``.
        A ``gpuyard_verify_user`` has to exist on the controller too.
      - Holds, the proof and the health check - The proof's ``srun`` now runs on the controller, so a firewall there
        has to let the nodes connect to any TCP port. A play that uses the role ``slurm_verify`` needs the group
        ``slurm_controller`` in its inventory.
      - 'Holds, the proof and the health check - ``scontrol update State=RESUME`` no longer gives users a node that
        gpuyard took out: it has the node tested. To skip the test, run ``gpuyard-proof release NODE`` on the controller.'
      - Holds, the proof and the health check - ``site.yml`` and ``verify.yml`` now fail for a node that has a finding,
        stands failed or was drained by Slurm. Drain such a node with a reason of your own, and it fails no run.
      - Holds, the proof and the health check - A prolog of your own now runs when the job is allocated, on all
        its nodes. A job that it fails is requeued and not held.
      - Holds, the proof and the health check - A PCIe link that was always narrow, or a card with fewer NVLinks
        than its peers, now drains its node. Run ``gpuyard detect`` there first, and mend it or pass ``-e gpuyard_accept_hardware=NODE``.
      - Holds, the proof and the health check - A vGPU's type gains its profile (``a10`` becomes ``a10_4q``), and
        virtual functions of the MI355X and MI350X change from ``gfx950`` to ``mi355x`` and ``mi350x``. Let queued
        jobs that name the old type end, and change ``--gres`` in your scripts. To keep the old name, set ``slurm_gres_gpu_type``
        on those hosts first.
      - 'Holds, the proof and the health check - Run ``gpuyard lab up`` again on a lab that is up, before ``site.yml``.
        Its inventory gains ``slurm_bind_cpus: false``, and its nodes the load test''s stand-ins.'
      - MPI - ``--launcher mpi`` and ``gpuyard nccl run`` use `the site's MpiDefault, else PMIx <docs/user/launchers.md#mpi-jobs>`__,
        in place of PMI-2. For a program that is built with MPICH or Intel MPI, add ``--srun=--mpi=pmi2``, or ``--mpi
        pmi2`` to ``nccl run``.
      - MPI - A job whose tasks each start MPI alone fails. If they are meant to be separate programs, use ``--launcher
        ranks``.
      - 'MPI - ``site.yml`` sets ``MpiDefault=pmix`` where that loads on every host. To go without, set ``MpiDefault:
        none`` in ``slurm_conf_extra``.'
      - Models - In a context that is written as YAML, a label's or a toleration's value ``True`` stays as typed.
        Write ``true`` if you mean that.
      - Models - The mirror no longer serves when its source refuses the login or has lost the data. Mend the login,
        or name the data with a ``local`` provider. Likewise, if a manifest's ``registry_image`` cannot be pulled,
        name the engine's copy in ``MAD_CONTAINER_IMAGE``.
      - 'Models - A comparison fails a change in a metric whose name gives no direction: add ``--lower-is-better``
        or ``--higher-is-better``. ``model compare`` also fails `old rows <docs/user/model-results.md#comparing-with-an-earlier-run>`__:
        run those models again, or raise ``--max-age``. ``perf.csv`` gains the column ``submitted``.'
      - Models - What a model writes in its copy of the project `is fetched <docs/user/models.md#in-the-container>`__,
        and over 100 MiB stays on the target until you remove it. Have a script that downloads weights or data there
        use ``docker_mounts``, or a folder ``.cache``.
      - Models - On Kubernetes, ``NCCL_P2P_LEVEL=NVL`` is no longer preset, since it turned off peer-to-peer over
        PCIe. To keep it, put it in ``env_vars``.
      - NCCL tests - A run, a search or a burn-in fails if NCCL uses TCP sockets between nodes whose RDMA ports
        are up. If that is meant, give ``--fabric sockets``.
      - NCCL tests - A search runs its pairs with ``NCCL_ALGO=Ring``, which gives lower figures. Measure its ``--min-busbw``
        or ``--compare`` again with ``gpuyard nccl run --env NCCL_ALGO=Ring``.
      - NCCL tests - ``--platform`` sets the run's nodes and sizes, so ``a100``, ``h100`` and ``mi300x`` test one
        node. To test two, give ``--nodes 2`` and ``--min-busbw``. The floors of ``p4d`` and ``p5`` are held against
        the row of 1 GiB.
      - Results, records and SSH - Where botocore is installed, it finds the credentials for S3. Mend an ``AWS_PROFILE``
        that does not exist, or a file in ``~/.aws`` that AWS's own tools cannot read.
      - Results, records and SSH - ``gpuyard fetch`` exits with 1, and ``Run.fetch`` raises, if the run has left
        no file. Allow for that in scripts that fetch every run.
      - Results, records and SSH - ``gpuyard cancel`` and ``Run.cancel`` wait for the run's end, and fail if they
        do not see it. Allow for both in your scripts.
      - Results, records and SSH - Only a run with ``--snapshot`` has a commit. Add that flag where you rely on
        ``list --commit``.
      - Results, records and SSH - A snapshot leaves out `more files of secrets <docs/user/runs.md#a-snapshot-of-the-code>`__,
        such as ``*.env``. Pass their values with ``--secret``, or rename a file that holds none.
      - Results, records and SSH - ``--host`` keeps `one SSH connection <docs/user/jobs.md#one-login>`__ open for
        ten minutes. ``GPUYARD_SSH_PERSIST=0`` turns that off.
      - Compute Engine and backups - A run is refused if the project's default service account has no role in the
        project. If it has its rights through a group or a folder, name it in ``--vm-service-account``.
      - Compute Engine and backups - N1, N2, E2 and A2 machines boot from ``pd-balanced``, which costs more and
        has its own quota. For the former disk, give ``--disk-type pd-standard``.
      - Compute Engine and backups - A file that a VM's task `may have left cut short <docs/backends/compute-engine.md#files-that-are-being-written>`__
        is fetched in ``.unfinished/``.
      - Compute Engine and backups - Earlier runs' secrets stay in a bucket with soft delete for its retention time.
        Replace them if others may read it.
      - Compute Engine and backups - A failed stage replaces no blob. To keep what it writes in the container, write
        to new names.
      - Compute Engine and backups - ``gpuyard retrieve`` exits with 1 for an Argo run with artifacts, and for results
        with a link that leads out of them. Copy such files into the output. New zips have format 2, so upgrade
        every machine that retrieves them.
      - Compute Engine and backups - ``gpuyard clean`` keeps images that came from no registry. To remove them,
        add ``--last-copies``.
      - Experiments and pipelines - Each trial works in `its own copy <docs/user/experiments.md#what-a-trial-gets>`__
        of the code, and of what git ignores. Post-processing finds what a trial wrote there in ``TRIAL/workdir/``
        below ``-exp_dir``. Name data of over 100 MiB or 5,000 files, and any folder that trials are meant to share,
        in `shared_paths <docs/user/experiments.md#code-and-data>`__.
      - Experiments and pipelines - Each trial's copy includes the ``experiment_dir`` and ``$GPUYARD_OUTPUT``. If trials
        are meant to fill one file there, or to read each other's, list the ``experiment_dir`` in ``shared_paths``.
      - Experiments and pipelines - Each task of ``submit --snapshot --array`` works in its own copy too. Tasks
        that pass files to each other have to use ``$GPUYARD_OUTPUT``.
      - Experiments and pipelines - ``pipeline start --resume`` reruns the stages whose blobs have changed, and
        on Argo all if the image has. Let your machine list the containers and log in to the registry, or name the
        image by its digest. Of a run of an earlier release, such stages run again once.
      - Experiments and pipelines - Without ``max_objective``, a search goes by its metric's name, so the lowest
        loss ranks first. Add the key where the name does not tell.
      - 'Experiments and pipelines - Values that are almost surely slips are refused, with the spellings of both
        readings: a ``time_per_job`` such as ``00:30:00`` or ``12:00:00``, a ``memory_per_job`` below 100 without
        a unit, a categorical ``a, b`` without brackets, and a stage''s ``memory: 512`` or ``cpu: 500``.'
      - What a job runs in - ``--launcher vllm`` and ``sglang`` `ask for a key <docs/user/launchers.md#the-key>`__.
        Send it from your clients. Several keys after ``--api-key`` belong in a ``--config`` file, and a server
        without a key needs ``--launcher direct``.
      - What a job runs in - A job that asks for GPUs `fails <docs/user/jobs.md#its-gpus>`__ if their devices or
        ``libcuda.so.1`` are missing. If your command puts the driver's folder on the path itself, give that with
        ``--env LD_LIBRARY_PATH=...`` or ``--module``.
      - What a job runs in - With ``--snapshot``, the snapshot wins over an editable install. To run the installed
        checkout, leave the flag out.
      - What a job runs in - Under Apptainer, what a job writes to its root lies in ``/var/tmp`` on the node. If
        that is small, set ``GPUYARD_STAGE``.
      - Jobs on Slurm - A job whose ``--dependency`` has failed leaves the queue and is ``skipped``. To keep it
        waiting, add ``--sbatch=--kill-on-invalid-dep=no``.
      - Jobs on Slurm - A submission to a full queue is refused at once, where sbatch tried for two minutes. Try
        again in your script if you relied on that.
      - Jobs on Slurm - ``gpuyard status`` folds the rows of arrays with more than 50 tasks. Scripts that need each
        task read ``--format json``.
      - Submitting - A script's ``#SBATCH`` lines count, and it runs once for the job. To run such a file as a plain
        command, add ``--launcher direct``.
      - Submitting - A shell script that calls ``srun`` and has no such lines needs ``--launcher script``, or ``--launcher
        direct`` to run as before.
      - Submitting - ``$GPUYARD_OUTPUT`` in an argument or a value of ``--env`` is the output folder.
      - Submitting - ``gpuyard submit`` uses the partitions of your config. Give ``--partition`` for another.
      - Submitting - Give a unit to a ``--memory`` of 64 or less, and to any size with a fraction.
      - Submitting - On Slurm, a job without ``--cpus`` gets at least a CPU for each GPU, and a launcher at least
        one for each process.
      - Submitting - With ``--snapshot``, a full path to a file in the folder leads to the copy. In ``sh -c`` and
        ``PYTHONPATH``, write a relative path.
      - Kubernetes and Argo - A job or a model gets `a claim <docs/backends/kubernetes.md#output>`__ of 100 GiB
        from the default StorageClass, and is refused where there is none. Several pods and arrays need a class
        with ``ReadWriteMany``. Name one with ``--output-storage-class``, or give ``--output-in-log`` (``k8s.output_in_log``)
        to go on as before. For the former 20 GiB, give ``--output-size 20G``.
      - Kubernetes and Argo - A claim stays until its files are fetched. Run ``gpuyard fetch``, or delete the claims
        of runs that you do not need.
      - Kubernetes and Argo - Several pods share ``$GPUYARD_OUTPUT``, so there is no ``node-N``. Give each pod's
        files their own names.
      - Kubernetes and Argo - The sidecar of a job with a new claim runs as root. Where that is refused, as on OpenShift,
        set ``runAsNonRoot`` in a `pod patch <docs/backends/kubernetes.md#pod-security>`__.
      - Kubernetes and Argo - Add ``list`` on ``persistentvolumeclaims``, and for a fast ``fetch`` also ``pods/exec``,
        to `the Role <docs/backends/kubernetes.md#rights>`__.
      - Kubernetes and Argo - The image of an Argo stage with GPUs needs ``/bin/sh``.
      bugfixes:
      - A Docker job keeps its NVIDIA GPUs through a ``systemctl daemon-reload``.
      - A GPU's virtual functions are no longer taken for broken cards, and a Jetson gets a warning in place of
        "No GPUs."
      - A batch script in UTF-16 without a byte-order mark is refused. Its ``#SBATCH`` lines were ignored.
      - A change no longer opens a partition that an admin has closed.
      - A change whose prolog or epilog fails is rolled back.
      - A good change is no longer rolled back because slurmctld took more than ten seconds to read it.
      - A held driver survives a kernel update.
      - A key after ``--api-key`` no longer reaches the record, the dry run or ``ps``.
      - A local or Docker job that fills its disk ends, and says so. A local job gets its NVIDIA GPUs by number,
        as vLLM needs.
      - A node that has lost pyxis is drained, so that no job runs outside its container.
      - A pipeline's dry run takes time in line with its stages, and a file with too many is refused without reading
        the rest.
      - A renamed job is found and cancelled on Slurm and Grid Engine, and the tasks of a cancelled array are ``cancelled``.
      - A run above ``MaxJobCount`` or a submit limit, or with more nodes than its partition, is `refused at once
        <docs/user/runs.md#submitting>`__. One that is stopped while it is being submitted is withdrawn, and what
        the site's submit filter says is shown.
      - A run's secrets are removed also when the scheduler has lost it, and at the next look if the first try got
        no answer.
      - A sweep whose trials all score alike names no best, and a failed one shows its errors and their logs.
      - An OIDC login to Kubernetes is saved when it is renewed, and older authorities are trusted on Python 3.13.
      - An image that is sent from this machine's Docker has to suit the target's CPUs, not this machine's.
      - Apptainer starts on a minimal Debian 12, and a stopped lab node keeps its SSH port.
      - Before Slurm 23.11, a new ``PrologSlurmctld`` or ``EpilogSlurmctld`` now takes effect, since the daemons
        are restarted for it.
      - Every job gets its hard limit of locked memory, an interface for gloo, unbuffered Python, and NGC's forward
        compatibility.
      - Job scratch is made and cleaned only on a known local file system.
      - On Argo, a blob mount lists its files from the start, an evicted pod is retried, and the limit of 199 stages
        is named.
      - On Compute Engine a half-written file replaces no whole one, a growing file is not sent again and again,
        secrets are encrypted in the bucket, and a VM installs Docker if its job has an image.
      - On Docker and Kubernetes, a job whose image has busybox for its shell gets TERM once when it is stopped,
        and not twice.
      - On Grid Engine, a run whose jobs could not be withdrawn after a refusal is no longer recorded as failed
        while they are queued.
      - On Kubernetes, output of any size and the log outlast the pod, a job whose output was lost is ``failed``,
        a claim is fetched from tainted GPU pools, and a cancelled job ends only once its pods have.
      - S3 and Azure's blobs work with older certificate authorities on Python 3.13, and a busy S3 gets about 100
        seconds.
      - The monitor no longer starts a dead driver of a local or Docker run, and with it the run's further jobs.
      - The proof no longer fails on a node whose types of GPU alternate, such as two cards with the same mix of
        MIG slices, and the exporter names the right job there. ``site.yml`` drains such a node once, to put its
        gres.conf in Slurm's order.
      - The proof no longer fails on every node with MIG.
      - Trials no longer overwrite each other's files or your own, and what they write in their working folder is
        fetched.
      - Under Apptainer, NVIDIA's library is on the path whatever the image and the job set, and the root and home
        hold more than 64 MB.
      - What a job `writes in its snapshot <docs/user/runs.md#what-a-job-writes-in-its-snapshot>`__ is fetched and
        backed up, and a fetched folder is not in the next snapshot.
      - '``accelerate launch`` is refused below a launcher that starts the workers itself.'
      - '``gpuyard clean`` finds Slurm where only the profile puts it on ``PATH``.'
      - '``site.yml`` never replaces an installed Slurm, and no package step removes a package unasked.'
      major_changes:
      - A `load test <docs/admin/load-tests.md#the-load-test>`__ of every GPU, in the proof, daily, and after failed
        jobs.
      - A failed job's `reason <docs/user/runs.md#why-a-job-failed>`__ has its error's line, or its memory's limit,
        peak and node.
      - A lost ``cluster.json`` is `rebuilt <docs/admin/changes.md#a-lost-record>`__, and a removed node gets its
        drain and reservations back.
      - A summary at the end of every run, and the stdout callback ``gpuyard.cluster.progress``.
      - All of madengine's `tools <docs/user/model-results.md#profilers-tracers-and-samplers>`__ and ``slurm`` keys,
        and builds for the target's CPU, with ``--platform``.
      - Experiments run on Kubernetes, NCCL tests on Docker, and pipelines and models as local processes. `One table
        <docs/backends/README.md>`__ says what each backend can do.
      - Images are imported with Apptainer alone, with the job's ``--module``, and on a login node whose ``python3``
        is 3.6.
      - NCCL `floors <docs/user/nccl.md#bandwidth-floors>`__ for H200, B200, A100 of 40 GB, and machines without
        NVLink SHARP.
      - New, changed and mended nodes are `held until they pass <docs/admin/verification.md#hold-test-release>`__.
      - One set of `findings <docs/reference/hardware.md#findings>`__ for ``detect``, the health check, the proof
        and the exporter.
      - The collection tells ansible-builder what an execution environment needs.
      - The extra ``s3`` gives backups and buckets AWS's roles, SSO and ``credential_process``.
      - The role ``models`` takes ``gpuyard_models_backend``.
      - '`--clusters <docs/user/runs.md#several-clusters-behind-one-login-node>`__ and ``SLURM_CLUSTERS``, and jobs
        that a federation moves.'
      - '`--pod-patch <docs/backends/kubernetes.md#patching-pods>`__ for jobs, pipelines and models on Kubernetes:
        runtime classes, Kueue, RDMA and Pod Security.'
      - '`Checks around jobs <docs/admin/verification.md#while-the-node-runs>`__, and a drain within seconds of
        a fatal Xid.'
      - '`Takeovers <docs/admin/install.md#taking-over-a-cluster>`__ that keep keys, partitions, scripts and files,
        and print them as an inventory.'
      - '``--debug`` shows what is run. Help is grouped and begins with an example, and shell completion knows runs.'
      - '``gpuyard check`` knows the settings on which Slurm refuses to read slurm.conf, and topology.conf.'
      - '``gpuyard submit`` runs `batch scripts <docs/user/jobs.md#batch-scripts-and-sbatchs-flags>`__, and takes
        ``sbatch``''s flags and its lists for ``--array``.'
      - '``site.yml`` works on a cluster whose hosts have different Slurm releases, as far as Slurm supports that.'
      - '`gpuyard burn-in <docs/admin/load-tests.md#burn-in>`__, the playbook ``gpuyard.cluster.burn_in``, ``gpuyard_expect``
        and ``make test-gpu``.'
      minor_changes:
      - A command offers only the backends and flags that can work with it. ``--partition``, ``--account`` and ``--qos``
        only warn on Docker.
      - A driver change is planned by package, keeps GPUDirect Storage, and checks Secure Boot first.
      - A fatal fault always drains its node, whatever ``slurm_health_check_max_drained`` says.
      - A file in Windows-1252 is read with a warning, and sizes in messages are in binary units.
      - A host's roles run again only when code that serves that host has changed.
      - A node that fails the proof is drained.
      - A removed user's pending jobs are held, and their running jobs are listed.
      - A run with no package server fails within about 20 seconds. A MariaDB that holds other databases is neither
        tuned nor restarted.
      - 'Every warning begins with "Warning: " and is shown once, and the roles give theirs to Ansible as warnings.'
      - Slack needs no library, and pydantic is no longer a dependency.
      - The SSH guard stays on a node only once an ordinary user's login has joined that user's job there.
      - The exporter also gives temperature, clocks, power limits, slowdowns, error counts and findings.
      - The plan names each package, key, file, user and limit that changes, and a reboot that a first driver needs.
      - '``UnkillableStepTimeout`` is 600 seconds.'
      - '``detect --replay`` and ``list --project-name`` are the names for ``detect --snapshot`` and ``list --project``,
        which still work.'
      - '``gpuyard detect`` exits with 1 for any finding of a GPU that would drain its node.'
      - '``logs`` streams the logs of any number of tasks in one round trip, and prints them without asking the
        scheduler.'
      - '``slurm_database`` and ``slurm_fair_use`` can be turned on in one run.'
      - enroot's cache is trimmed to a tenth of its disk, and an alert and a metric tell of a silent slurmdbd.
    release_date: '2027-01-04'
