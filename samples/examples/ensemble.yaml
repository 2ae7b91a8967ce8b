apiVersion: samples.ctrlfwk.com/v1
kind: Ensemble
metadata: {name: choir}
spec: {voices: 3}
