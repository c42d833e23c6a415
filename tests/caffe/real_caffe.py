"""Runs inside Caffe's own Python, which may be as old as 3.6. Each folder holds a solver.prototxt.

An inputs.npz beside it fills the tops of an Input layer.

record FOLDER...      trains from the fillers, and leaves what Caffe computed in recorded.npz
resume STATE FOLDER   restores a solver state, saves it again as Caffe sees it, and leaves its TEST scores
schema                leaves the descriptor of Caffe's own messages in schema.pb
"""

import os
import sys

import caffe
import numpy as np


def record():
    solver = caffe.get_solver("solver.prototxt")
    arrays = {}

    def keep(moment, net):
        for layer, blobs in net.params.items():
            for index, blob in enumerate(blobs):
                arrays[":".join([moment, layer, str(index)])] = blob.data.copy()

    for net in (solver.net, solver.test_nets[0]) if os.path.exists("inputs.npz") else ():
        for name, values in np.load("inputs.npz").items():
            net.blobs[name].data[...] = values
    keep("initial", solver.net)
    solver.step(4)
    keep("final", solver.net)
    test = solver.test_nets[0]
    test.share_with(solver.net)
    test.forward()
    for name in test.blobs:
        if name.startswith(("out", "loss", "accuracy", "score")) and "_split_" not in name:
            arrays["blob:" + name] = test.blobs[name].data.copy()
    np.savez("recorded.npz", **arrays)


def resume(state):
    solver = caffe.get_solver("solver.prototxt")
    solver.restore(state)
    solver.snapshot()
    test = solver.test_nets[0]
    test.share_with(solver.net)
    for name, values in np.load("inputs.npz").items() if os.path.exists("inputs.npz") else ():
        test.blobs[name].data[...] = values
    test.forward()
    np.save("score.npy", test.blobs["score"].data)


if __name__ == "__main__":
    if sys.argv[1] == "schema":
        with open("schema.pb", "wb") as file:
            file.write(caffe.proto.caffe_pb2.DESCRIPTOR.serialized_pb)
    elif sys.argv[1] == "resume":
        os.chdir(sys.argv[3])
        resume(sys.argv[2])
    else:
        for folder in sys.argv[2:]:
            os.chdir(folder)
            sys.stderr.write(folder + "\n")
            record()
