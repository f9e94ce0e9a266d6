"""Jobs that pass artifacts on, which have to print the same on every backend and runtime."""

from gpuyard.core.run import Artifact, Job
from tests.support.registry import directory, entry

# Of the image.
LAYER = [directory("app"), entry("app/program", "of the image\n")]

_MAKE = """set -e
    cat /app/program
    mkdir /app/tree && cd /app/tree && mkdir empty locked
    echo one > 'a "b" $c'; echo two > ./-rf; echo three > .hidden; echo four > locked/in; ln -s ../gone link
    chmod 751 . 'a "b" $c'; chmod 600 ./-rf; chmod 644 .hidden locked/in; chmod 700 empty; chmod 555 locked
    cp -a /app/tree '/new/deep er/packed'
    echo weights > /app/real; ln -s real /app/model.h5
    echo note > /tmp/note
"""
_CHANGE = """set -e
    echo changed >> /app/in/model; echo again >> /tmp/note; rm /tree/.hidden
    echo nested > /tree/more/model2
"""
_READ = """set -e
    cat /app/program /app/model /noted /nested
    for top in /app/tree /tmp/packed; do
        cd $top; find . | sort | while read -r name; do stat -c '%A %n' "$name"; done; readlink link; cat ./-rf
    done
"""
_TREE = """\
drwxr-x--x .
-rw------- ./-rf
-rw-r--r-- ./.hidden
-rwxr-x--x ./a "b" $c
drwx------ ./empty
lrwxrwxrwx ./link
dr-xr-xr-x ./locked
-rw-r--r-- ./locked/in
../gone
two
"""
READ = "of the image\nweights\nnote\nagain\nnested\n" + _TREE * 2


def jobs(image, **fields):
    """The last, "read", prints READ."""

    def job(name, script, after=(), inputs=(), outputs=()):
        ins, outs = (tuple(Artifact(*each) for each in side) for side in (inputs, outputs))
        return Job(name, ("sh", "-c", script), image, after=after, inputs=ins, outputs=outs, **fields)

    made = [("tree", "/app/tree"), ("packed", "/new/deep er/packed", True), ("model", "/app/model.h5")]
    changed = [("model", "/app/in/model"), ("note", "/tmp/note"), ("tree", "/tree"), ("model", "/tree/in/model")]
    read = [("tree", "/app/tree/"), ("packed", "/tmp/packed"), ("model", "/app/model"), ("noted", "/noted")]
    return (
        job("make", _MAKE, outputs=[*made, ("note", "/tmp/note")]),
        job("change", _CHANGE, ("make",), changed, [("noted", "/tmp/note", True), ("nested", "/tree/more/model2")]),
        job("read", _READ, ("make", "change"), [*read, ("nested", "/nested")]),
    )
