# Installing and packaging. The Makefile includes this.

.PHONY: install uninstall dist deb

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*define TRP_VERSION "\(.*\)"/\1/p' lib/cli/cli.h)
RELEASE := trainpipe-$(VERSION)
# Where the tarball and the package go.
PACKAGES ?= $(BUILD)

# A tool finds the modules from its own path, so bin and lib stay side by side.
ROOT = "$(DESTDIR)$(PREFIX)"
NAMES := $(notdir $(TOOLS))
PAGES := $(wildcard man/*.[1-9])
page_folder = share/man/man$(subst .,,$(suffix $1))
BASH_FOLDER := share/bash-completion/completions
# Debian's zsh looks in the first under /usr, and in the second under /usr/local.
ZSH_FOLDER = share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)
CACHES := __pycache__ .mypy_cache .ruff_cache .pytest_cache

install: all
	install -D -t $(ROOT)/bin $(TOOLS)
	$(if $(MODULES),install -D -m 644 -t $(ROOT)/lib/trainpipe $(MODULES))
	@$(foreach page,$(PAGES),install -D -m 644 -t $(ROOT)/$(call page_folder,$(page)) $(page) &&) true
	install -d $(ROOT)/$(BASH_FOLDER) $(ROOT)/$(ZSH_FOLDER)
	@umask 022 && for name in $(NAMES); do \
	    $(BUILD)/bin/$$name --completion bash >$(ROOT)/$(BASH_FOLDER)/$$name && \
	    $(BUILD)/bin/$$name --completion zsh >$(ROOT)/$(ZSH_FOLDER)/_$$name || exit; \
	done
	rm -rf $(ROOT)/share/trainpipe
	install -d $(ROOT)/share/trainpipe
	cp -R man/examples lib/python $(ROOT)/share/trainpipe
	@find $(ROOT)/share/trainpipe \( -false $(CACHES:%=-o -name %) \) -prune -exec rm -r {} +
	@chmod -R a+rX,go-w $(ROOT)/share/trainpipe

uninstall:
	@cd $(ROOT) && rm -rf lib/trainpipe share/trainpipe $(NAMES:%=bin/%) \
	    $(NAMES:%=$(BASH_FOLDER)/%) $(NAMES:%=$(ZSH_FOLDER)/_%) \
	    $(foreach page,$(PAGES),$(call page_folder,$(page))/$(notdir $(page)))

dist:
	@mkdir -p $(PACKAGES)
	tar -czf $(PACKAGES)/$(RELEASE).tar.gz --transform 's|^|$(RELEASE)/|S' --sort=name \
	    --owner=0 --group=0 --mode=a+rX,u+w,go-w $(CACHES:%=--exclude=%) \
	    .ci .clang-format .clang-tidy .gitignore .ruff.toml Makefile README.md cmd lib man tests

# The package depends on what the tools link. The modules load on demand, so MPI is only suggested,
# and the CUDA libraries are the user's own.
MAINTAINER ?= trainpipe developers <trainpipe@localhost>
STAGE := $(PACKAGES)/deb-stage/debian/trainpipe

deb:
	@tests/need build deb
	rm -rf $(PACKAGES)/deb-stage
	@umask 022 && $(MAKE) -s $(JOBS) install DESTDIR=$(STAGE) PREFIX=/usr
	strip --strip-unneeded $(patsubst $(BUILD)/%,$(STAGE)/usr/%,$(TOOLS) $(MODULES))
	gzip -9nr $(STAGE)/usr/share/man
	install -D -m 644 -t $(STAGE)/usr/share/doc/trainpipe README.md
	install -d $(STAGE)/DEBIAN
	sed 's/@MAINTAINER@/$(MAINTAINER)/' lib/debian.control >$(PACKAGES)/deb-stage/debian/control
	printf 'trainpipe (%s) unstable; urgency=low\n\n  * Built from source.\n\n -- %s  %s\n' \
	    $(VERSION) '$(MAINTAINER)' "$$(date -R)" >$(PACKAGES)/deb-stage/debian/changelog
	cd $(PACKAGES)/deb-stage && dpkg-shlibdeps debian/trainpipe/usr/bin/* && dpkg-gencontrol -Pdebian/trainpipe
	dpkg-deb --root-owner-group --build $(STAGE) $(PACKAGES)
