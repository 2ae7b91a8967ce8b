apiVersion: samples.ctrlfwk.com/v1
kind: Installation
metadata: {name: greeter}
