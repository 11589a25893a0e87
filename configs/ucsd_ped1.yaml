# htsnet train --config ucsd_ped1 --data UCSD_PED1 --out runs/ped1
# The defaults, and two facts about the data. docs/results.md has the figures.
fps: 10
part: UCSDped1
