import type { FoundSkill, Skill, SkillFile } from '../../../api/skills.js';
import { formatSize } from '../../../api/units.js';
import type { Register } from '../../context.js';
import { ago, gather, noteLeftOut, table } from '../../print.js';
import { addSourceFlags, importSkill, type SourceFlags } from './import.js';
import { describeSkill, noteWarnings } from './review.js';

const SKILL = ['<skill>', 'SLUG, or SLUG@REVISION'] as const;

function brief({ description }: { description: string }): string {
  return description.replace(/\s+/g, ' ').replace(/^(.{69}).{2,}$/u, '$1…');
}

const skillTable = table<Skill>(
  {
    SLUG: ({ slug }) => slug,
    REVISION: ({ revision }) => revision,
    'RUNS BY': ({ entry, agent }) => agent ?? (entry && 'entry'),
    IMPORTED: ({ created_at }) => ago(created_at),
    DESCRIPTION: brief,
  },
  'There are no skills. Import one: sandpen skill import SOURCE',
);

const foundTable = table<FoundSkill>(
  {
    SLUG: ({ slug }) => slug,
    PATH: ({ path }) => path,
    SCRIPTS: ({ scripts }) => scripts.length,
    WARNINGS: ({ warnings }) => warnings.length,
    DESCRIPTION: brief,
  },
  'No folder there holds a SKILL.md.',
);

const fileTable = table<SkillFile>({ SIZE: ({ size }) => formatSize(size), PATH: ({ path }) => path }, '');

export const skill: Register = (parent, context) => {
  const group = parent.command('skill').description('import and review the skills that `sandbox` runs');
  importSkill(group, context);

  addSourceFlags(group.command('discover').description('list the skills in a source, and import none')).action(
    async (source: string, { sourceSecret, ...flags }: SourceFlags) => {
      const found = await context.client.skills.discover(source, { ...flags, source_secret: sourceSecret });
      noteLeftOut(found);
      context.print(found, foundTable);
    },
  );

  group
    .command('list')
    .description('list skills')
    .action(async () => context.print(await gather(context.client.skills.list), skillTable));

  group
    .command('get')
    .description('show what a skill takes, and what it may do')
    .argument(...SKILL)
    .action(async (ref: string) => {
      const found = await context.client.skills.get(ref);
      context.print(found, describeSkill);
      if (!context.json) noteWarnings(found);
    });

  group
    .command('revisions')
    .description("list a skill's revisions, newest first")
    .argument('<slug>', 'the skill')
    .action(async (slug: string) =>
      context.print(await gather((page) => context.client.skills.revisions(slug, page)), skillTable),
    );

  group
    .command('files')
    .description("list a revision's files, or print one")
    .argument(...SKILL)
    .argument('[path]', 'the file to print')
    .action(async (ref: string, path: string | undefined) => {
      if (path === undefined) return context.print(await context.client.skills.files(ref), fileTable);
      const { pipeline } = await import('node:stream/promises');
      await pipeline(await context.client.skills.streamFile(ref, path), process.stdout, { end: false });
    });

  group
    .command('rm')
    .description('remove a skill, or one revision; its runs and their outputs remain')
    .argument(...SKILL)
    .action(async (ref: string) => {
      await context.client.skills.remove(ref);
      context.confirm({ deleted: [ref] }, `Removed ${ref}.`);
    });
};
