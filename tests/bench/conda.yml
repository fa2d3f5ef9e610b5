# The peers of `make bench` that pip cannot give to its environment. seqpacker's only wheel for
# glibc on x86-64 is for the free-threaded Python.
channels: [conda-forge, nodefaults]
dependencies:
  - llama.cpp=9222=cpu*
  - python-freethreading=3.14
  - pip
  - pip: [seqpacker==0.1.3, numpy]
