# htsnet train --config ucsd_ped1 --data UCSD_PED1 --out runs/ped1
# The defaults, and the frame rate of the released frame folders. docs/results.md has the figures.
fps: 10
