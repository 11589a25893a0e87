# htsnet train --config ucsd_ped2 --data UCSD_ARCHIVE --out runs/ped2
# The defaults, and two facts about the data. It has not been run on Ped2's real frames.
fps: 10
part: UCSDped2
